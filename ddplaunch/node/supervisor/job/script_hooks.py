"""How the launchers that a `launch` script starts come to load `in_job/catch.py`.

It is on PYTHONPATH, but scripts set that too. So bash puts it back before each command. Where that
fails, as in another shell, torchrun starts our stand-in for Python, which runs it again with it.
"""

from __future__ import annotations

import os
import shlex
import sys

from ...state.scratch import Scratch

# A command that names PYTHONPATH sees the script's own value. If that command is the launcher, as
# in `PYTHONPATH=src torchrun`, the only code of ours that can run after the assignment is bash's
# handler for a command that is not found. EXECIGNORE has it find none.
_BASH = r"""
_ddplaunch_folder=${BASH_SOURCE%/*}
_ddplaunch_unhook() {
  case ${PYTHONPATH-} in
    "$_ddplaunch_folder") unset PYTHONPATH ;;
    "$_ddplaunch_folder":*) PYTHONPATH=${PYTHONPATH#*:} ;;
  esac
}
_ddplaunch_hook() {
  unset EXECIGNORE
  _ddplaunch_unhook
  export PYTHONPATH="$_ddplaunch_folder${PYTHONPATH:+:$PYTHONPATH}"
}
_ddplaunch_before() {
  case " $BASH_COMMAND" in
    " trap "*RETURN*) set +T; _ddplaunch_hook ;;  # Or it would fire for each inner function too.
    *" exec "* | *" command "* | *" type "*) _ddplaunch_hook ;;
    *PYTHONPATH*) if [[ -o functrace ]]; then _ddplaunch_unhook; EXECIGNORE='*'; hash -r || :; fi ;;
    *) _ddplaunch_hook ;;
  esac
}
command_not_found_handle() {
  { trap - DEBUG; set +x; _ddplaunch_hook; } 2>/dev/null
  exec "$@"
}
[ ! -r "${DDPLAUNCH_BASH_ENV-}" ] || . "$DDPLAUNCH_BASH_ENV"
set -T
trap '{ [[ $BASH_COMMAND != *PYTHONPATH* && $BASH_COMMAND != trap* && -z ${EXECIGNORE-} &&
  ${PYTHONPATH-} == "$_ddplaunch_folder"* ]] || _ddplaunch_before "$_"; } 2>/dev/null' DEBUG
"""
_STAND_IN = f"""#!/bin/sh
[ -n "$TORCHELASTIC_RUN_ID" ] || exec python "$@"
[ "$LOCAL_RANK" != 0 ] || exec {shlex.quote(sys.executable)} -IS "${{0%/*}}/ddplaunch_catch.py"
"""
FILES = {"hook.bash": _BASH, "stand-in": _STAND_IN}


def hooked(variables: dict[str, str], scratch: Scratch, ticket: str) -> dict[str, str]:
    return {
        "PYTHON_EXEC": os.path.join(scratch.folder, "stand-in"),
        "PET_LOG_DIR": scratch.folder,  # Or each torchrun would leave a folder in /tmp.
        **scratch.hooked(variables),
        "BASH_ENV": os.path.join(scratch.folder, "hook.bash"),
        "DDPLAUNCH_BASH_ENV": variables.get("BASH_ENV", ""),
        "DDPLAUNCH_LAUNCH": ticket,
    }

"""What a new machine finds in /etc and in its user's home."""

import shlex
from pathlib import Path

UID = 61000
CHECKOUT = Path(__file__).resolve().parents[3]

LOOPBACK = "127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n"
NO_DNS = "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n"  # Refused at once.

PAM = "".join(f"{step} required pam_unix.so nodelay\n" for step in ("auth", "account"))
PAM += "session required pam_permit.so\n"

SSHD_CONFIG = """\
Include /run/host/sshd_extra
HostKey /run/host/host_key
PidFile /run/sshd.pid
PasswordAuthentication {password}
PubkeyAuthentication {key}
KbdInteractiveAuthentication no
PrintMotd no
AcceptEnv LANG LC_*
"""

PROFILE = """\
if [ -n "$BASH_VERSION" ] && [ -f "$HOME/.bashrc" ]; then
    . "$HOME/.bashrc"
fi
if [ -d "$HOME/.local/bin" ]; then
    PATH="$HOME/.local/bin:$PATH"
fi
"""


def bashrc(venv):
    activate = f'export PATH={shlex.quote(f"{venv}/bin")}:"$PATH"\n' if venv else ""
    return "case $- in\n    *i*) ;;\n    *) return ;;\nesac\n" + activate


def passwd(root_home, *others):
    lines = [
        f"root:x:0:0::{root_home}:/bin/bash",
        "sshd:x:102:65534::/run/sshd:/usr/sbin/nologin",
        "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin",
        *others,
    ]
    return "\n".join(lines) + "\n"


def write_etc(folder, files):
    """Write `files` into `folder`, and return the binds that put them in /etc."""
    for name, text in files.items():
        (folder / Path(name).name).write_text(text)
    return [(folder / Path(name).name, f"/etc/{name}") for name in files]

import subprocess
import sys

import pytest

AS_WINDOWS = """
import sys, click, subprocess
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["termios", "fcntl", "pwd", "resource"]))
"""


@pytest.mark.parametrize(
    "use", ["from ddplaunch.cli import main; main()", "import ddplaunch; ddplaunch.load_spec()"]
)
def test_windows_gets_one_line_that_points_to_wsl(use):
    result = subprocess.run(
        [sys.executable, "-c", AS_WINDOWS + use], capture_output=True, text=True
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode and "WSL" in line

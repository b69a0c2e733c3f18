import re
import sys

import pytest

from ddplaunch.node.system import machine


@pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
def test_the_identity_has_the_form_that_journals_hold():
    assert re.fullmatch(r"[0-9a-f-]{36}", machine.identity())
    assert re.fullmatch(rf"{machine.identity()} pid:\[\d+\]", machine.identity("pid"))

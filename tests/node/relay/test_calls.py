import pytest

from ddplaunch.node.relay.calls import in_use


@pytest.mark.parametrize(
    ("run", "user", "who", "fix"),
    [
        ("r1", "", "Run r1 uses", "Stop it with `ddplaunch down --run r1`."),
        ("r1", "user ada", "Run r1 of user ada uses", "Ask them to stop it."),
        ("", "", "Another run uses", "Wait for it to end."),
    ],
)
def test_a_relay_in_use_is_refused_with_what_would_free_it(run, user, who, fix):
    refusal = in_use({"lock": "relay", "run": run, "user": user})
    assert refusal.what.startswith(who) and refusal.fix == fix

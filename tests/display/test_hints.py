import pytest

from ddplaunch.display.hints import Hints

HINTS = Hints("a b.yaml", ["name=x", "env.A=k-s3cret"], ["--nodes", "g[1-2]"], ["--lr"], "ID")
HINTS.secrets = {"TOKEN": "s3cret"}
SPEC = """'a b.yaml' --set name=x --set env.A=k-"$TOKEN\""""


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("logs -f", f"logs {SPEC} -f --run ID"),
        ("down --run OTHER", f"down {SPEC} --run OTHER"),
        ("up", f"up {SPEC} --nodes 'g[1-2]' -- --lr"),
        ("exec -- ls", f"exec {SPEC} --nodes 'g[1-2]' -- ls"),
        ("rerun", "rerun 'a b.yaml' --set name=x --run ID"),
        ("runs", f"runs {SPEC}"),
        ("init --from FILE", "init --from FILE"),
    ],
)
def test_a_command_gets_what_it_takes_of_the_command_line(written, shown):
    assert HINTS.complete(f"Use `ddplaunch {written}`.") == f"Use `ddplaunch {shown}`."


def test_what_is_quoted_from_the_job_stays():
    quoted = "rank 0 raised ValueError: `ddplaunch runs`\n  │ `ddplaunch runs`\n"
    assert HINTS.complete(f"{quoted}`ddplaunch runs`") == f"{quoted}`ddplaunch runs {SPEC}`"

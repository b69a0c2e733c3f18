import ddplaunch


def test_a_preview_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    spec = ddplaunch.build_spec(tmp_path, nodes=["a"], run="t.py s3cret", pass_env=["TOKEN"])
    plan = ddplaunch.preview(spec)
    assert "<TOKEN>" in plan.commands[0]["worker"] and "s3cret" not in repr(plan)

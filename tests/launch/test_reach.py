"""A dead node does not block what the others can do."""

from tests.support.stage import Stage, refuse


def test_spares_stand_in_for_the_dead(cluster):
    stage = Stage(cluster, 4)
    entries = [host.entry for host in stage.hosts]
    cluster.spec(**stage.keys, nodes=entries[:2], spares=entries[2:])
    for host in (stage.hosts[0], stage.hosts[2]):
        host.power_off()
        refuse(cluster, host)
    stage.finish(stage.hosts[1], stage.hosts[3])
    done = cluster.ddplaunch("up")
    assert done.returncode == 0, done.stderr
    assert "[gpu4 0] ready" in done.stdout and "[gpu2 1] ready" in done.stdout
    assert "gpu4 takes its place" in done.stderr and "without this spare" in done.stderr
    assert stage.json("status")["state"] == "succeeded"

    ran = cluster.ddplaunch("exec", "--", "hostname")
    assert ran.returncode == 1 and "gpu2" in ran.stdout and "gpu4" in ran.stdout
    synced = cluster.ddplaunch("sync", "--set", "sync=.", "--set", "workdir=~/code")
    assert synced.returncode == 3 and stage.hosts[3].path("code/cluster.yaml").exists()
    refused = cluster.ddplaunch("up", "--exclude", "gpu4")
    assert refused.returncode == 3 and "gpu[1,3]" in refused.stderr

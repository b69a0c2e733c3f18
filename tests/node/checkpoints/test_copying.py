"""Checkpoints on hosts that share no files. The puppet saves whatever it is told to."""

import os
import re
import signal

import pytest

from tests.support.cluster import wait_until
from tests.support.rented import rent
from tests.support.stage import PATIENCE, PUPPET, Stage, pids, refuse

CRASH = "os.kill(os.getpid(), 9)"
SAVE_AND_EXIT = "(open('out/model', 'w').write('last'), os._exit(0))"


class Job:
    def __init__(self, cluster, nodes=2, spares=0, options=None, **keys):
        self.stage = stage = Stage(cluster, nodes + spares, options=options)
        self.cluster, self.hosts, self.nodes = cluster, stage.hosts, nodes
        entries = [host.entry for host in self.hosts]
        usual = {"checkpoints": "out/", "restarts": 5, "node_timeout": "4s"}
        stage.keys |= {"nodes": entries[:nodes], "spares": entries[nodes:], **usual, **keys}
        cluster.spec(**stage.keys)

    def start(self, *args):
        self.up = self.stage.up(*args, ranks=self.nodes)
        return self

    def do(self, rank, code, host=None):
        host = host or self.hosts[rank]
        self.stage.tell(rank, f"{code}\nopen('done', 'w')", host)
        wait_until((host.home / "done").exists, timeout=PATIENCE)
        (host.home / "done").unlink()

    def save(self, rank, files, host=None):
        lines = (
            f"os.makedirs(os.path.dirname({path!r}), exist_ok=True)\n"
            f"with open({path!r}, 'w') as file: file.write({text})"
            for path, text in files.items()
        )
        self.do(rank, "\n".join(lines), host)

    def is_safe(self, files, size):
        def saved():
            found = self.stage.json("status")["checkpoint"]
            return found and (found["files"], found["bytes"]) == (files, size)

        return wait_until(saved, timeout=PATIENCE)

    def resumes(self, attempt):
        self.up.shows(f"ready: attempt {attempt}", self.nodes)

    def end(self):
        self.stage.finish(*(host for host in self.hosts if host.namespace.alive))
        assert self.up.wait() == 0, self.up.err
        for host in self.hosts:
            (host.home / "finish").unlink(missing_ok=True)


def seen(host, folder="out"):
    files = (path for path in (host.home / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(host.home / folder)): path.read_text() for path in files}


def set_aside(host):
    found = seen(host, ".ddplaunch/checkpoints/set-aside")
    return {path.partition("/")[2]: text for path, text in found.items()}


def test_a_spare_gets_the_shards_and_the_own_files_of_a_dead_head(cluster):
    job = Job(cluster, spares=1).start()
    head, other, spare = job.hosts
    job.do(
        0, "os.mkdir('out'); log = open('out/train.txt', 'w', buffering=1); print('a', file=log)"
    )
    for rank in (0, 1):
        job.save(rank, {f"out/1/shard{rank}": rank * "2*" + "'s'", "out/own": f"'{rank}'"})
    assert job.is_safe(files=4, size=5)
    assert re.search(r"safe checkpoint: out/\S+, .* old", cluster.ddplaunch("status").stdout)
    head.power_off()
    refuse(cluster, head)
    job.resumes(1)
    shards = {"1/shard0": "s", "1/shard1": "ss"}
    assert (seen(spare), seen(other)) == ({**shards, "own": "0"}, {**shards, "own": "1"})
    assert "Resuming from out/" in job.up.err

    job.do(0, "import shutil; shutil.rmtree('out/1')", spare)  # As rank 0 rotates checkpoints.
    job.save(0, {"out/2/shard0": "'next'"}, spare)
    job.save(1, {"out/2/shard1": "'next'"})
    assert job.is_safe(files=4, size=10)
    job.stage.tell(1, CRASH)
    job.resumes(2)
    assert seen(other) == {"2/shard0": "next", "2/shard1": "next", "own": "1"}
    assert set_aside(other) == {"out/1/shard1": "ss"}
    job.end()


def test_a_save_that_is_cut_short_is_moved_aside_and_an_unusable_one_is_fallen_back_from(cluster):
    job = Job(cluster).start()
    head, other = job.hosts
    job.save(0, {"out/model": "'m1'", "out/optimiser": "'o1'"})
    assert job.is_safe(files=2, size=4)
    job.stage.tell(0, f"open('out/model', 'w').write('m2'); {CRASH}")
    job.resumes(1)
    assert seen(head) == seen(other) == {"model": "m1", "optimiser": "o1"}
    job.do(0, "torn = open('out/optimiser', 'w'); torn.write('o'); torn.flush(); time.sleep(4)")
    job.stage.tell(1, CRASH)
    job.resumes(2)
    assert seen(head) == seen(other) == {"model": "m1", "optimiser": "o1"}
    assert set_aside(head) == {"out/model": "m2", "out/optimiser": "o"}

    job.save(0, {"out/model": "'bad'", "out/optimiser": "'bad'"})
    assert job.is_safe(files=2, size=6)
    job.stage.tell(1, CRASH)
    job.resumes(3)
    assert seen(other)["model"] == "bad"
    job.stage.tell(1, "raise EOFError('Ran out of input')")
    job.resumes(4)
    assert seen(head) == seen(other) == {"model": "m1", "optimiser": "o1"}
    assert "the other snapshot is tried" in job.up.err
    job.end()


def test_a_plain_up_resumes_on_new_nodes_but_keeps_what_the_user_has_done_since(cluster):
    job = Job(cluster, restarts=0)
    new = cluster.host("gpu9")
    new.write("puppet.py", PUPPET)
    head, other = job.start().hosts
    job.save(0, {f"out/{name}": f"'{name}'" for name in ("kept", "deleted", "replaced")})
    assert job.is_safe(files=3, size=19)
    job.do(0, "signal.signal(15, lambda *_: (open('out/last', 'w').write('!'), sys.exit()))")
    assert cluster.ddplaunch("down").returncode == 0
    head.run("rm out/deleted; echo -n mine > out/replaced")
    job.stage.hosts = job.hosts = [head, new]
    cluster.spec(**job.stage.keys | {"nodes": [head.entry, new.entry]})
    job.start()
    expected = {"kept": "kept", "replaced": "mine", "last": "!"}
    assert seen(head) == seen(new) == expected
    job.end()

    job.stage.hosts = job.hosts = [other, new]  # The only node that ever wrote is gone.
    cluster.spec(**job.stage.keys | {"nodes": [other.entry, new.entry]})
    job.start()
    assert seen(other) == expected
    job.end()


@pytest.mark.parametrize("ending", ["finishes", "crashes", "loses its writer"])
def test_a_run_with_a_folder_of_its_own_neither_resumes_nor_loses_the_run_before(cluster, ending):
    job = Job(cluster, restarts=0, checkpoints="out/$DDPLAUNCH_RUN")
    _, other = job.start().hosts
    own = "'out/' + os.environ['DDPLAUNCH_RUN']"
    save = f"os.makedirs({own}); open({own} + '/model', 'w').write('%s')"
    job.do(0, save % "first")
    assert job.is_safe(files=1, size=5)
    if ending == "crashes":
        job.stage.tell(0, CRASH)
        assert job.up.wait() != 0
    else:
        job.end()
    if ending == "loses its writer":
        job.stage.hosts = job.hosts = [cluster.host("gpu9"), other]
        job.hosts[0].write("puppet.py", PUPPET)
        cluster.spec(**job.stage.keys | {"nodes": [host.entry for host in job.hosts]})
    job.start().do(1, save % "second")
    assert job.is_safe(files=1, size=6)
    job.end()
    assert "Resuming" not in job.up.err
    is_put_back = ending != "finishes"
    assert ("It is not resumed" in job.up.err) == is_put_back
    assert list(seen(job.hosts[0]).values()) == ["first"]
    assert sorted(seen(other).values()) == ["first"] * is_put_back + ["second"]


def test_copies_leave_the_job_its_room_and_keep_the_last_good_snapshot(cluster):
    job = Job(cluster)
    job.hosts[1].mount_ext4("~/.ddplaunch", 16)
    job.start().save(0, {"out/model": "'x' * 1000"})
    assert job.is_safe(files=1, size=1000)
    job.save(0, {"out/model": "'y' * 9_000_000"})
    job.up.shows("not safe on a second node: no second node has room")
    assert job.is_safe(files=1, size=1000)
    disk = os.statvfs(job.hosts[1].path("/home/ubuntu/.ddplaunch"))
    assert disk.f_bavail > disk.f_blocks * 0.8
    job.end()


def test_a_job_may_fill_most_of_its_disk_and_still_resumes(cluster):
    job = Job(cluster, workdir="~/disk")
    for host in job.hosts:
        host.mount_ext4("~/disk", 32)
        host.home = host.path("/home/ubuntu/disk")
        host.write("puppet.py", PUPPET)
    job.start()
    for number in range(1, 9):  # 20 of the 25 MB that there are.
        job.save(0, {f"out/{number}": f"'{number}' * 2_500_000"})
        assert job.is_safe(files=number, size=number * 2_500_000)
    job.stage.tell(1, CRASH)
    job.resumes(1)
    assert (
        seen(job.hosts[1])
        == seen(job.hosts[0])
        == {str(n): str(n) * 2_500_000 for n in range(1, 9)}
    )
    job.end()


def test_nodes_that_share_the_paths_copy_nothing_and_others_must_name_them(cluster):
    job = Job(cluster, options={"shared_home": True}).start()
    job.save(0, {"out/model": "'m'"})
    job.end()
    assert not (job.hosts[0].home / ".ddplaunch").exists()
    apart = cluster.host("gpu9")
    apart.write("puppet.py", PUPPET)
    cluster.spec(run="puppet.py", restarts=1)
    refused = cluster.ddplaunch("up")
    assert (refused.returncode, "Add `checkpoints: out/`" in refused.stderr) == (3, True)


@pytest.mark.timeout(300)
def test_through_ssh_ports_a_spare_resumes_in_place_of_the_head(cluster):
    hosts = rent(cluster, 3)
    job = Job(cluster, nodes=0, network="ssh")
    job.hosts = job.stage.hosts = hosts
    job.nodes, entries = 2, [host.entry for host in hosts]
    cluster.spec(**job.stage.keys | {"nodes": entries[:2], "spares": entries[2:]})
    job.start().save(0, {"out/model": "'m' * 3_000_000"})
    assert job.is_safe(files=1, size=3_000_000)
    hosts[0].power_off()
    job.resumes(1)
    assert seen(hosts[1]) == seen(hosts[2]) == {"model": "m" * 3_000_000}
    job.end()


@pytest.mark.parametrize("first_run", ["finishes", "is stopped"])
def test_a_typo_in_the_script_costs_no_checkpoint(cluster, first_run):
    job = Job(cluster, restarts=1).start()
    for text in ("'old'", "'newest'"):
        job.save(0, {"out/model": text})
        assert job.is_safe(files=1, size=len(text) - 2)
    if first_run == "finishes":
        job.end()
    else:
        assert cluster.ddplaunch("down").returncode == 0
    job.start().stage.tell(1, "raise NameError('typo')")
    job.resumes(1)
    job.stage.tell(1, "raise NameError('typo')")
    assert job.up.wait() == 1
    assert seen(job.hosts[0]) == {"model": "newest" if first_run == "finishes" else "old"}
    job.start()
    assert [seen(host) for host in job.hosts] == [{"model": "newest"}] * 2
    job.end()


def test_a_restore_that_fails_says_why_and_leaves_the_files_as_they_are(cluster):
    job = Job(cluster, restarts=1)
    head, other = job.hosts
    head.run("mkdir out; head -c 15000000 /dev/zero > out/model")
    other.run("mkdir .ddplaunch; chmod 555 .ddplaunch")
    assert "gpu2: Permission denied" in cluster.ddplaunch("up").stderr
    other.run("chmod 755 .ddplaunch")
    other.mount_ext4("~/.ddplaunch", 16)
    assert "gpu2 has no room for 15 MB" in cluster.ddplaunch("up").stderr
    assert (list(seen(head)), set_aside(head)) == (["model"], {})


def test_a_shard_is_not_mixed_with_that_of_a_rank_that_crashed_before_its_save(cluster):
    job = Job(cluster).start()
    job.do(0, "signal.signal(15, lambda *_: (open('out/0', 'w').write('2'), sys.exit()))")
    job.stage.tell(1, "os.mkdir('out'); open('out/1', 'w').write('1' * 999)")
    job.save(0, {"out/0": "'1' * 999"})
    assert job.is_safe(files=2, size=1998)
    job.save(0, {"out/note": "'n'"})
    assert job.is_safe(files=3, size=1999)
    job.stage.tell(1, CRASH)
    job.resumes(1)
    assert seen(job.hosts[1]) == {"0": "1" * 999, "1": "1" * 999, "note": "n"}
    job.end()


def test_a_file_that_is_always_rewritten_holds_no_snapshot_up(cluster):
    job = Job(cluster).start()
    job.save(0, {"out/model": "'weights'"})
    beat = "open('beat', 'w').write('!'), os.replace('beat', 'out/progress'), time.sleep(0.05)"
    loop = f"lambda: [({beat}) for _ in iter(int, 1)]"
    job.do(0, f"import threading; threading.Thread(target={loop}, daemon=True).start()")
    assert job.is_safe(files=2, size=8)
    job.stage.tell(1, CRASH)
    job.resumes(1)
    assert seen(job.hosts[1]) == {"model": "weights", "progress": "!"}
    job.end()


def test_checkpoints_may_lie_on_a_volume_of_their_own(cluster):
    job = Job(cluster)
    job.hosts[0].mount_ext4("~/out", 16)
    job.hosts[0].run("mkdir -p out/locked; chmod 0 out/locked")
    job.start().stage.tell(0, f"open('out/model', 'w').write('torn'); {CRASH}")
    job.resumes(1)
    assert job.hosts[0].run("cat out/.ddplaunch-set-aside/*/out/model").stdout == "torn"
    job.end()


@pytest.mark.parametrize("ending", ["success", "down", "failure", "reclaim"])
def test_a_save_made_as_the_run_ends_outlives_its_writer(cluster, ending):
    job = Job(cluster, restarts=0)
    new = cluster.host("gpu9")
    new.write("puppet.py", PUPPET)
    writer, other = job.start().hosts
    job.save(0, {"out/model": "'m'", "out/optimiser": "'o'"})
    assert job.is_safe(files=2, size=2)
    job.do(0, f"signal.signal(15, lambda *_: {SAVE_AND_EXIT})")
    if ending == "success":
        job.stage.finish(other)
        job.stage.tell(0, SAVE_AND_EXIT)
    elif ending == "down":
        assert cluster.ddplaunch("down").returncode == 0
    elif ending == "failure":
        job.stage.tell(1, CRASH)
    else:
        os.kill(*pids(writer, "supervisor"), signal.SIGTERM)
    assert job.up.wait() == {"success": 0, "down": 130}.get(ending, 1)
    assert "not safe" not in job.up.err
    (other.home / "finish").unlink(missing_ok=True)
    job.stage.hosts = job.hosts = [other, new]
    cluster.spec(**job.stage.keys | {"nodes": [other.entry, new.entry]})
    job.start()
    assert seen(other) == seen(new) == {"model": "last", "optimiser": "o"}
    job.end()


@pytest.mark.parametrize("rank", [0, 1], ids=["the head", "another node"])
def test_a_restart_resumes_from_what_a_reclaimed_node_saved_on_sigterm(cluster, rank):
    job = Job(cluster, spares=1).start()
    job.save(rank, {"out/model": "'m'", "out/optimiser": "'o'"})
    assert job.is_safe(files=2, size=2)
    job.do(rank, f"signal.signal(15, lambda *_: {SAVE_AND_EXIT})")
    os.kill(*pids(job.hosts.pop(rank), "supervisor"), signal.SIGTERM)
    job.resumes(1)
    assert [seen(host) for host in job.hosts] == [{"model": "last", "optimiser": "o"}] * 2
    job.end()


def test_a_last_save_that_finds_no_room_is_named_and_changes_no_verdict(cluster):
    job = Job(cluster)
    job.hosts[1].mount_ext4("~/.ddplaunch", 16)
    job.start().stage.finish(job.hosts[1])
    job.stage.tell(0, "os.mkdir('out'); open('out/model', 'w').write('x' * 9**7 * 2); os._exit(0)")
    assert job.up.wait() == 0
    assert "The last save is not safe on a second node: no second node has room" in job.up.err

import pytest

from ddplaunch.errors import SpecError
from ddplaunch.spec.load import load_spec


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("port: 22", "`ssh_port` is where you log in, and `rendezvous.port`"),
        ("work_dir: x", "Did you mean `workdir`?"),
        ("master_port: 1", "Did you mean `rendezvous.port`?"),
        ("rendezvous: {prot: 1}", "Did you mean `port`?"),
        ("nodes: b", "also on line 1"),
        ("gpus: [1, 1]", "twice"),
        ("gpus: -1", "cannot be '-1'"),
        ("gpus: 1.5", "cannot be '1.5'"),
        ("procs: 0", "from 1 to"),
        ("ssh_port: 65536", "from 1 to 65535"),
        ("stop_grace: 1:30", "such as 30s"),
        ("stop_grace: 1,5s", "such as 30s"),
        ("node_timeout: 0", "from 0.1s"),
        ("interface: ^lo", "NCCL_SOCKET_IFNAME"),
        ("address: a:1", "no port"),
        ("name: ../x", "no `/`"),
        ("user: -x", "does not start with `-`"),
        ("jump: a,-b", "does not start with `-`"),
        ("min_nodes: 2", "`nodes` has 1"),
        ("sync: .", "workdir"),
        ("env: {MASTER_PORT: 1}", "`rendezvous.port`"),
        ("env: {NCCL_IB_HCA: mlx5_0,mlx5_1}", "quote a value with commas"),
        ('env: {A: "\\0"}', "not text"),
        ("env: [A]", "NAME: value"),
        ("pass_env: [RANK]", "torchrun's"),
        ("run: t.py && ls", "unquoted `&&`"),
        ("run: t.py 2>log", "unquoted `2>`"),
        ("run: t.py 'a", "never closed"),
        ("run: torchrun t.py", "starts torchrun itself"),
        ("run: python -m torch.distributed.launch t.py", "starts torchrun itself"),
        ("run: A=1 python t.py", "`env`"),
        ("run: .venv/bin/python t.py", "`python` key"),
        ("run: python -m", "nothing to run"),
        ('run: "a.py\\npython b.py"', "several commands"),
        ("on_exit: ! false", "quotes"),
        ("spares: [gpu[1-2]]", "quotes"),
        ("spares: [a\nrun: x", "not valid YAML"),
        ("spares: -oProxyCommand=x", "bad host name"),
        ("spares: a/b", "bad host name"),
        ('spares: "a\\e"', "bad host name"),
        ("spares: a:0", "bad port"),
        ("spares: g[2-1]", "bad range"),
        ("spares: me@local", "`local` alone"),
        ("spares: ssh a tmux", "after the host"),
        ("spares: ssh -F cfg a", "Include"),
        ("spares: {host: 'a:1', ssh_port: 2}", "Keep one"),
        ("spares: {gpus: 1}", "no host"),
        ("spares: {host: a, run: x}", "top level"),
        ("spares: &a [*a]", "no anchor"),
        ("```", "Markdown fence"),
        ("run:\xa0x", "no-break space"),
        ("\xa0\xa0gpus: 1", "no-break space"),
        ("\tgpus: 1", "with a tab"),
        ("--- x", "second document"),
    ],
)
def test_each_mistake_has_its_line_and_its_fix(refused, line, message):
    (problem,) = refused(f"nodes: a\n{line}\n")
    assert problem.startswith("c.yaml:2: ")
    assert message in problem


def test_all_mistakes_come_at_once_in_the_files_order(refused):
    problems = refused("min_nodes: 3\nnodes: [a]\nrun: a | b\ngpus: x\nrun: c\nzzz: 1", "procs=0")
    places = [problem.partition(": ")[0] for problem in problems]
    assert places == [*(f"c.yaml:{line}" for line in (1, 3, 4, 5, 6)), "--set procs"]


@pytest.mark.parametrize(
    "line",
    [
        "password: hunter2",
        "password_env: hunter2!",
        "spares: root:hunter2@h",
        "spares: sshpass -p hunter2 ssh h",
        "pass_env: [T=hunter2]",
        "env: {T=hunter2}",
        "run: T=hunter2 t.py",
    ],
)
def test_a_misplaced_secret_is_not_repeated(refused, line):
    assert "hunter2" not in str(refused(f"nodes: a\n{line}"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gpus", "not key=value"),
        ("nodes.1.gpus=1", "list of 1"),
        ("name.x=1", "single value"),
        ("gpus=[0", "bad list"),
        ("rendezvous.prot=1", "Did you mean `port`?"),
    ],
)
def test_bad_overrides(refused, override, message):
    (problem,) = refused("nodes: a\nname: n", override)
    assert problem.startswith(f"--set {override.partition('=')[0]}: ")
    assert message in problem


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15))
RUNAWAYS = {
    "size": ("#" * (2**20 + 1), "larger than 1 MB"),
    "range": ("nodes: g[1-999999999]x[1-999999999]", "more than 4,096"),
    "ranges": ("nodes:\n" + "- g[1-4096]\n" * 5000, "more than 4,096"),
    "spares": ("nodes: g[1-4096]\nspares: s", "over 4,096"),
    "aliases": (BOMB, "Aliases"),
    "nesting": ("[" * 500_000, "nest"),
    "indents": ("- " * 100, "nested over 20"),
    "variables": ("nodes: a\nenv:\n" + "".join(f" A{n}: 1\n" for n in range(1001)), "over 1,000"),
    "mistakes": ("nodes: a\n" + "".join(f"k{n}: 1\n" for n in range(5000)), "more problems"),
    "latin-1": ("nodes: a\n# café\n".encode("latin-1"), "c.yaml:2: This is not plain text"),
    "hostfile": ("a slots=4\n", "init --from"),
    "empty": ("", "no nodes"),
}


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_what_is_no_spec_is_refused(refused, kind):
    content, message = RUNAWAYS[kind]
    assert message in refused(content)[-1]


def test_the_largest_cluster_loads(load):
    spec = load("nodes:\n" + "".join(f"- ssh -p {n + 1} root@h\n" for n in range(4096)))
    assert spec.nodes[-1].name == "h:4096"


def test_a_missing_file_points_to_init(tmp_path):
    with pytest.raises(SpecError, match="ddplaunch init"):
        load_spec(tmp_path / "none.yaml")


def test_options_after_the_dashes_need_a_script(tmp_path):
    (tmp_path / "c.yaml").write_text("nodes: a")
    with pytest.raises(SpecError, match="'--lr' before the script"):
        load_spec(tmp_path / "c.yaml", args=["--lr", "1"])

"""A machine with a real sshd and one unprivileged user."""

import contextlib
import os
import shutil
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

from . import files
from .files import CHECKOUT, UID
from .keys import write_key
from .namespace import BARE_ENV, SYSTEM_PATH, Namespace, run, wait_until
from .network import Machine, Network


@dataclass(frozen=True)
class Options:
    user: str = "ubuntu"
    password: str | None = None  # If set, the only way in.
    shell: str = "/bin/bash"
    venv: str | Path | None = sys.prefix  # On an interactive shell's PATH.
    hostname: str | None = None  # Default: its name.
    etc_hosts: str | None = None  # The lines after localhost's. Default: 127.0.1.1 HOSTNAME.
    networks: dict | None = None  # Interface: Network. Default: eth0 on `cluster.lan`.
    behind: object = None  # A Gateway or a JumpHost, which then provides eth0.
    mtu: int | None = None  # Of its own interfaces. Default: each network's.
    docker0: bool = False  # A bridge at 172.17.0.1 that leads nowhere, and is listed first.
    shared_home: bool = False  # One home for all the hosts that ask for it.
    sizes: dict = field(default_factory=dict)  # Of "home", "/tmp" or "/dev/shm": "64m".
    rlimits: dict = field(default_factory=dict)  # As prlimit names them: {"memlock": 65536}.
    clock_skew: int = 0  # Seconds added to time.time() in what SSH starts. It needs `cc`.
    sshd_config: str = ""  # Wins over the defaults.
    binds: dict = field(default_factory=dict)  # A path on the host: the path here that it shows.
    known: bool = True  # Whether the launcher's known_hosts has its key.


def visible_pythons(venvs):
    """The folders to cover, and those to bind back, so that any user can run `venvs`."""
    needed = set()
    for venv in venvs:
        python = Path(venv, "bin/python")
        needed |= {Path(venv).absolute(), python.resolve().parents[1]}
        if python.is_symlink() and python.readlink().is_absolute():
            needed.add(python.readlink().parents[1])
    covered = {Path(folder) for folder in ("/home", "/root", "/opt", "/tmp", "/var/tmp", CHECKOUT)}
    if Path("/usr/local") not in needed:
        covered.add(Path("/usr/local/bin"))
    covered |= {up for path in needed for up in path.parents if not up.stat().st_mode & 0o001}
    hidden = [path for path in needed if covered.intersection(path.parents)]
    return sorted(map(str, covered)), sorted(hidden)


class Host(Machine):
    def __init__(self, switch, folder, name, options):
        self.name = name
        self.user = options.user
        self.options = options
        self.entry = None
        self._home = f"/home/{self.user}"
        self._folder = folder / "hosts" / name
        self._folder.mkdir(parents=True)
        self.home = folder / "shared-home" if options.shared_home else self._folder / "home"
        self.home.mkdir(exist_ok=True)
        self.host_key = write_key(self._folder / "host_key")
        super().__init__(switch, self._namespace())
        if "home" in options.sizes:
            self.home = self.path(self._home)
        if options.docker0:
            self.namespace.ip(
                "link add name docker0 up type bridge", "address add 172.17.0.1/16 dev docker0"
            )
        self._furniture = self._scratch_files()

    def _namespace(self):
        options = self.options
        hostname = options.hostname or self.name
        covered, pythons = visible_pythons({sys.prefix, options.venv or sys.prefix})
        modes = dict.fromkeys([*covered, "/run", "/run/sshd"], "755")
        modes |= dict.fromkeys(["/tmp", "/var/tmp", "/dev/shm"], "1777")
        settings = {path: f"mode={mode}" for path, mode in modes.items()}
        for path, size in options.sizes.items():
            path = self._home if path == "home" else path
            settings[path] = f"{settings.get(path, 'mode=755')},size={size}"
        return Namespace(
            *("mount", "uts", "ipc", "pid"),
            mounts=[
                ("proc", "/proc", ""),
                ("sysfs", "/sys", ""),
                *(("tmpfs", path, settings[path]) for path in sorted(settings)),
            ],
            binds=[
                *([] if "home" in options.sizes else [(self.home, self._home)]),
                *((path, path) for path in pythons),
                *files.write_etc(self._folder, self._etc(hostname)),
                (self._folder, "/run/host"),
                *((source, target) for target, source in options.binds.items()),
            ],
            read_only=["/", *pythons],
            sysctls={"kernel.hostname": hostname},
        )

    def _etc(self, hostname):
        options = self.options
        hashed = "*"
        if options.password:
            hashed = run(["openssl", "passwd", "-6", "-stdin"], input=options.password).stdout
        names = f"127.0.1.1 {hostname}" if options.etc_hosts is None else options.etc_hosts
        account = f"{self.user}:x:{UID}:{UID}::{self._home}:{options.shell}"
        return {
            "passwd": files.passwd("/root", account),
            "shadow": f"root:*:19000::::::\n{self.user}:{hashed.strip()}:19000::::::\n",
            "group": f"root:x:0:\ntty:x:5:\nnogroup:x:65534:\n{self.user}:x:{UID}:\n",
            "hosts": f"{files.LOOPBACK}{names}\n",
            "resolv.conf": files.NO_DNS,
            "pam.d/sshd": files.PAM,
        }

    def boot(self, authorized_key):
        os.chown(self.home, UID, UID)
        self.write(".profile", files.PROFILE)
        self.write(
            ".bashrc", files.bashrc(self.options.venv and Path(self.options.venv).absolute())
        )
        self.write(".ssh/authorized_keys", authorized_key + "\n", 0o600)
        password, key = ("yes", "no") if self.options.password else ("no", "yes")
        config = files.SSHD_CONFIG.format(password=password, key=key)
        if skew := self.options.clock_skew:
            library, source = self._folder / "clock.so", Path(__file__).with_name("skewed_clock.c")
            run(["cc", "-shared", "-fPIC", f"-DSKEW={skew}", "-o", library, source, "-ldl"])
            config += "SetEnv LD_PRELOAD=/run/host/clock.so\n"
        (self._folder / "sshd_config").write_text(config)
        self._start_sshd(self.options.sshd_config)

    def _start_sshd(self, extra):
        (self._folder / "sshd_extra").write_text(extra + "\n")
        limits = [f"--{name}={value}" for name, value in self.options.rlimits.items()]
        sshd = [shutil.which("sshd", path=SYSTEM_PATH), "-f", "/run/host/sshd_config"]
        run(self.namespace.enter("prlimit", *limits, *sshd, "-E", "/run/host/sshd.log"))
        wait_until(self.path("/run/sshd.pid").exists, interval=0.002)  # Written once it listens.

    def restart_sshd(self, sshd_config=None):
        """End sshd and its connections, as a crash would, and start it again."""
        self.run(
            "cd /proc; for pid in [0-9]*; do"
            ' case "$(readlink $pid/exe)" in */sshd*) kill -9 $pid;; esac; done; rm /run/sshd.pid',
            root=True,
        )
        wait_until(
            lambda: not any(p.command.startswith("sshd") for p in self.namespace.processes(0))
        )
        self._start_sshd(self.options.sshd_config if sshd_config is None else sshd_config)

    def sshd_log(self):
        return (self._folder / "sshd.log").read_text()

    def mount_ext4(self, path, megabytes=16):
        """A real disk of the user's. Unlike a full tmpfs, a full ext4 takes no new folder."""
        image = f"/run/host/{len(list(self._folder.iterdir()))}.ext4"
        self.run(f"mkdir -p {path}")
        self.run(
            f"mkfs.ext4 -q -m 0 {image} {megabytes}M && mount -o loop {image} {path}"
            f" && rmdir {path}/lost+found && chown {UID}:{UID} {path}",
            root=True,
        )

    def fill(self, path):
        self.run(f"cat /dev/zero >{path}/ballast; sync -f {path}", check=False)
        self.run(f"for n in $(seq 999); do mkdir {path}/ballast$n || exit; done", check=False)
        assert self.run(f"mkdir {path}/more", check=False).returncode

    def freeze(self):
        """Stop every process of the user's, as a paused virtual machine is stopped."""
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        for process in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)

    def power_off(self):
        """Vanish: no peer hears a FIN or a RST."""
        self.cut()
        self.namespace.close()

    def path(self, path):
        if not os.path.isabs(path):
            return self.home / path
        return Path(f"/proc/{self.namespace.pid}/root{path}")

    def write(self, path, text, mode=0o644):
        path = self.path(path)
        missing = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        path.chmod(mode)
        for made in (*missing, path):
            os.chown(made, UID, UID)
        return path

    def run(self, shell, root=False, **keywords):
        user = [] if root else [f"--setuid={UID}", f"--setgid={UID}"]
        env = {**BARE_ENV, "HOME": self._home, "USER": "root" if root else self.user}
        argv = self.namespace.enter(*user, "env", "-C", self._home, "bash", "--norc", "-c", shell)
        return run(argv, env=env, **keywords)

    def processes(self):
        return [p for p in self.namespace.processes(UID) if not p.command.startswith("sshd")]

    def stray_files(self):
        new = self._scratch_files() - self._furniture
        return sorted(path for path in new if "torchinductor" not in path)  # The job's own cache.

    def _scratch_files(self):
        found = set()
        for folder in ("/tmp", "/dev/shm") if self.namespace.alive else ():
            with contextlib.suppress(FileNotFoundError):
                found |= {f"{folder}/{name}" for name in os.listdir(self.path(folder))}
        return found


class JumpHost(Host):
    """A host with a second network, for the hosts behind it. It routes nothing."""

    def boot(self, authorized_key):
        self.inside = Network(self.switch)
        self.plug("inside", self.inside)
        super().boot(authorized_key)

    @property
    def route(self):
        """The value of `jump` for a host behind it."""
        if isinstance(self.entry, str):
            return self.entry
        return f"{self.entry['jump']},{self.user}@{self.entry['host']}"

    def admit(self, host):
        address = host.plug("eth0", self.inside)
        with self.path("/etc/hosts").open("a") as names:
            print(address, host.name, file=names)
        return host.name, 22

"""The launcher, its hosts and the networks between them."""

import functools
import os
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

import yaml

from .host import Host, JumpHost, Options
from .launcher import Launcher
from .namespace import SYSTEM_PATH, run
from .network import Gateway, Network, Switch

PROGRAMS = ("sshd", "ssh", "ip", "nft", "unshare", "nsenter", "prlimit", "openssl")
DDPLAUNCH = (sys.executable, "-m", "ddplaunch")


@functools.cache
def unavailable():
    """Why no cluster can be built here, or None."""
    if sys.platform != "linux" or os.geteuid():
        return "the test cluster needs root on Linux"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]:
        return f"the test cluster needs {', '.join(missing)} (openssh-server, iproute2, nftables)"
    if refusal := run(["unshare", "--net", "--mount", "true"], check=False).stderr:
        return f"the test cluster needs namespaces: {refusal.strip()}"
    return None


class Cluster:
    def __init__(self):
        self.hosts = []
        self._others = []
        self._switch = Switch()
        self._folder = Path(tempfile.mkdtemp(prefix="ddplaunch-cluster-"))
        self.launcher = Launcher(self._switch, self._folder)
        self.home, self.project = self.launcher.home, self.launcher.project
        self.lan = self.network()
        self.launcher.plug("eth0", self.lan)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def network(self, *, ipv6=False, mtu=1500):
        return Network(self._switch, ipv6, mtu)

    def gateway(self, *, private=True):
        self._others.append(Gateway(self._switch, self.lan, private))
        return self._others[-1]

    def host(self, name, **options):
        self.hosts.append(Host(self._switch, self._folder, name, Options(**options)))
        return self._connect(self.hosts[-1])

    def jump_host(self, name="bastion", **options):
        self._others.append(JumpHost(self._switch, self._folder, name, Options(**options)))
        return self._connect(self._others[-1])

    def _connect(self, host):
        behind, networks = host.options.behind, host.options.networks
        name, port = behind.admit(host) if behind else (host.name, 22)
        for interface, network in (networks or ({} if behind else {"eth0": self.lan})).items():
            host.plug(interface, network, mtu=host.options.mtu)
        host.entry = f"{host.user}@{name}" + ("" if port == 22 else f":{port}")
        if isinstance(behind, JumpHost):
            host.entry = {"host": name, "user": host.user, "jump": behind.route}
        elif not behind:
            self._introduce(host)
        if host.options.known:
            self.launcher.learn_key(
                name if behind else f"{name},{host.address}", port, host.host_key
            )
        host.boot(self.launcher.public_key)
        return host

    def _introduce(self, host):
        """Let the launcher find `host` by name: on a network that they share, or else its first."""
        links = list(zip(host.ports, host.addresses.values(), strict=True))
        network, address = next((link for link in links if link[0] is self.lan), links[0])
        if network is not self.lan and network not in self.launcher.ports:
            self.launcher.plug(f"eth{len(self.launcher.ports)}", network)
        self.launcher.learn_name(host.name, address)

    def write(self, path, text, mode=0o644):
        for host in self.hosts:
            host.write(path, text, mode)

    def spec(self, **keys):
        path = self.project / "cluster.yaml"
        keys = {"nodes": [host.entry for host in self.hosts], **keys}
        path.write_text(yaml.safe_dump(keys, sort_keys=False))
        return path

    def ddplaunch(self, *args, **keywords):
        return self.launcher.run([*DDPLAUNCH, *args], **keywords)

    def start(self, *args, **keywords):
        return self.launcher.start([*DDPLAUNCH, *args], **keywords)

    def python(self, code, *args, **keywords):
        return self.launcher.run([sys.executable, "-c", textwrap.dedent(code), *args], **keywords)

    def processes(self):
        return [process for host in self.hosts for process in host.processes()]

    def leftovers(self):
        """The processes and temporary files that are still on any host, in words."""
        found = [f"laptop: {process}" for process in self.launcher.namespace.processes(0)]
        for host in self.hosts:
            found += [f"{host.name}: {left}" for left in (*host.processes(), *host.stray_files())]
        return found

    def close(self):
        self.launcher.end_programs()
        namespaces = [machine.namespace for machine in (*self.hosts, *self._others)]
        for namespace in namespaces:
            namespace.release()
        for namespace in (*namespaces, self._switch, self.launcher.namespace):
            namespace.close()

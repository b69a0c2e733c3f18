"""Bridges in a switch's namespace, the machines plugged into them, and a NAT gateway."""

import contextlib
import ipaddress
import itertools
import subprocess

from .namespace import BARE_ENV, Namespace


class Switch(Namespace):
    def __init__(self):
        super().__init__(sysctls={"net.ipv6.conf.default.disable_ipv6": "1"})
        self.networks = itertools.count(1)
        self.ports = itertools.count(1)
        self._programs = contextlib.ExitStack()

    def start(self, argv):
        """Run `argv` for as long as the switch lasts."""
        program = subprocess.Popen(self.enter(*argv), stdout=subprocess.PIPE, env=BARE_ENV)
        return self._programs.enter_context(program)

    def close(self):
        super().close()
        self._programs.close()


class Network:
    """The nth is 10.n.0.0/16, or fd00:n::/64."""

    def __init__(self, switch, ipv6=False, mtu=1500):
        number = next(switch.networks)
        self.bridge = f"bridge{number}"
        self.mtu = mtu
        self.subnet = ipaddress.ip_network(f"fd00:{number}::/64" if ipv6 else f"10.{number}.0.0/16")
        self.addresses = map(str, self.subnet.hosts())
        switch.ip(f"link add name {self.bridge} up mtu {mtu} type bridge mcast_snooping 0")


class Machine:
    """Namespaces with cables to the switch."""

    def __init__(self, switch, namespace):
        self.switch = switch
        self.namespace = namespace
        self.addresses = {}
        self.ports = {}

    @property
    def address(self):
        return next(iter(self.addresses.values()))

    def plug(self, interface, network, *, mtu=None, router=None):
        port = self.ports[network] = f"port{next(self.switch.ports)}"
        address = self.addresses[interface] = next(network.addresses)
        self.switch.ip(
            f"link add name {port} up mtu {network.mtu} master {network.bridge} type veth"
            f" peer name {interface} mtu {mtu or network.mtu} netns {self.namespace.pid}"
        )
        self.namespace.ip(
            "link set dev lo up",
            f"address add {address}/{network.subnet.prefixlen} dev {interface}",
            f"link set dev {interface} up",
            *([f"route add default via {router}"] if router else []),
        )
        return address

    def nft(self, rules):
        self.namespace.nft(rules)

    def firewall(self, *rules):
        """Replace the rules for new connections from outside, such as `tcp dport != 22 drop`."""
        self.nft(
            "add table inet firewall\ndelete table inet firewall\n"
            "table inet firewall { chain input {\ntype filter hook input priority 0\n"
            "iif lo accept\nct state established,related accept\n" + "\n".join(rules) + "\n}\n}"
        )

    def cut(self, network=None):
        """Lose every packet on one network, or on all. The interfaces stay up."""
        self.switch.ip(*(f"link set dev {self.ports[n]} nomaster" for n in self._on(network)))

    def mend(self, network=None):
        self.switch.ip(
            *(f"link set dev {self.ports[n]} master {n.bridge}" for n in self._on(network))
        )

    def _on(self, network):
        return [network] if network else self.ports


class Gateway(Machine):
    """One address, with a port forwarded to the sshd of each host behind it.

    Those hosts can use the forwarded ports too. If `private`, they also share a network.
    """

    def __init__(self, switch, outside, private):
        super().__init__(switch, Namespace(sysctls={"net.ipv4.ip_forward": "1"}))
        self._shared = Network(switch) if private else None
        self._routers = {}
        self._ssh_ports = itertools.count(40001)
        self.plug("outside", outside)
        self.nft("""
            table ip nat {
                chain arriving { type nat hook prerouting priority -100; }
                chain leaving { type nat hook postrouting priority 100; masquerade; }
                chain crossing {
                    type filter hook forward priority 0; policy drop
                    ct status dnat accept
                    ct state established,related accept
                    oifname "outside" accept
                }
            }""")

    def admit(self, host):
        """Plug `host` in, and return the address and port that lead to its sshd."""
        network = self._shared or Network(self.switch)
        if network not in self._routers:
            self._routers[network] = self.plug(f"inside{len(self._routers)}", network)
        address = host.plug("eth0", network, router=self._routers[network])
        port = next(self._ssh_ports)
        self.nft(
            f"add rule ip nat arriving ip daddr {self.address} tcp dport {port}"
            f" dnat to {address}:22"
        )
        return self.address, port

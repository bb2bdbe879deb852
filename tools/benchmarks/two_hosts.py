"""Two hosts on one machine: network namespaces with their own names and cores, joined by a shaped link."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

LINK = "link0"
# Nothing routes out of the namespaces, so the addresses cannot clash with the machine's.
SUBNET = "10.77.0"


class SetupError(Exception):
    """This machine cannot make the hosts."""


def tool(*words: str) -> str:
    path = shutil.which(words[0], path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")
    if not path:
        raise SetupError(f"there is no `{words[0]}`\n  fix: install iproute2")
    done = subprocess.run([path, *words[1:]], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SetupError(
            f"`{shlex.join(words)}` failed: {done.stderr.strip()}\n"
            "  fix: run as root, on a kernel with network namespaces, veth and tbf"
        )
    return done.stdout


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    cores: Sequence[int]

    def command(self, *words: str | Path) -> list[str]:
        """A command that runs `words` on this host."""
        ip = shutil.which("ip", path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin") or "ip"
        enter = [ip, "netns", "exec", self.name, "taskset", "-c", ",".join(map(str, self.cores))]
        rename = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        return [*enter, *rename, *map(str, words)]

    def sent_bytes(self) -> int:
        (link,) = json.loads(tool("ip", "-n", self.name, "-s", "-j", "link", "show", LINK))
        return int(link["stats64"]["tx"]["bytes"])


@dataclass(frozen=True)
class Network:
    hosts: tuple[Host, Host]
    folder: Path

    def mpirun(self, launcher: Path, *words: str | Path) -> list[str]:
        """A command that runs `words` with a rank on each host, which can only talk over TCP on the link."""
        return self.hosts[0].command(
            *(launcher, "--allow-run-as-root", "-n", "2", "--bind-to", "none"),
            *("--host", ",".join(host.address for host in self.hosts)),
            *("--prtemca", "plm_ssh_agent", self.folder / "enter"),
            *("--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", LINK),
            *words,
        )

    def sent_bytes(self) -> list[int]:
        return [host.sent_bytes() for host in self.hosts]


def remove(host: Host) -> None:
    # A namespace lasts as long as a process is in it, and only ours are.
    for process in tool("ip", "netns", "pids", host.name).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)
    tool("ip", "netns", "delete", host.name)


@contextlib.contextmanager
def two_hosts(megabits_per_second: int) -> Iterator[Network]:
    """Each host gets half of the cores. All that this makes is removed on leaving."""
    cores = sorted(os.sched_getaffinity(0))
    half = max(len(cores) // 2, 1)
    first = Host(f"allot{os.getpid()}a", f"{SUBNET}.1", cores[:half])
    second = Host(f"allot{os.getpid()}b", f"{SUBNET}.2", cores[-half:])
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for host in (first, second):
            tool("ip", "netns", "add", host.name)
            stack.callback(remove, host)
        ends = [("name", LINK, "netns", host.name) for host in (first, second)]
        tool("ip", "link", "add", *ends[0], "type", "veth", "peer", *ends[1])
        shape = ("tbf", "rate", f"{megabits_per_second}mbit", "burst", "128kb", "latency", "20ms")
        for host in (first, second):
            tool("ip", "-n", host.name, "address", "add", f"{host.address}/24", "dev", LINK)
            for device in ("lo", LINK):
                tool("ip", "-n", host.name, "link", "set", device, "up")
            tool("tc", "-n", host.name, "qdisc", "add", "dev", LINK, "root", *shape)
        # mpirun calls this in place of ssh, with the second host's address and then a command.
        enter = folder / "enter"
        enter.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(second.command("sh", "-c"))} "$*"\n')
        enter.chmod(0o755)
        yield Network((first, second), folder)

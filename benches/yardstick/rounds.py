"""What the comparisons share: nodes made of namespaces, contenders that take turns, and the table of their times."""

import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("NEARWIRE_PEERS") or Path.home() / ".cache/nearwire-peers").resolve()
CPUS = 2
HOSTS = ["10.77.0.1", "10.77.0.2"]
# With its own pids and /dev/shm, a job that runs out of time leaves nothing behind.
ISOLATED = ["unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child", "sh", "-ec"]
ONE_NODE = "ip link set lo up; mount -t tmpfs tmpfs /dev/shm"
SECOND_NODE = f"""
mount -t tmpfs tmpfs /run
printf '127.0.0.1 localhost\\n{HOSTS[0]} node0\\n{HOSTS[1]} node1\\n' >/run/hosts
mount --bind /run/hosts /etc/hosts
hostname node0
ip netns add node1
ip link add wire type veth peer name wire netns node1
ip address add {HOSTS[0]}/24 dev wire
ip link set wire up
ip -n node1 address add {HOSTS[1]}/24 dev wire
ip -n node1 link set wire up
ip -n node1 link set lo up
# libfabric passes over an interface until the kernel has reported its carrier.
until ip link show wire | grep -q 'state UP' && ip -n node1 link show wire | grep -q 'state UP'; do sleep 0.05; done
"""

Row = tuple[str, int]
"""A test, and the bytes of one rank's input."""


def prepare(rounds: int) -> None:
    if rounds < 1:
        sys.exit("--rounds takes 1 or more")
    if os.geteuid() != 0:
        sys.exit("run as root: each job gets namespaces of its own")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CPUS])


def measure(name: str, command: str, nodes: int, seconds: int) -> dict[Row, float]:
    """Runs one contender once, and reads its lines of 'test bytes microseconds'."""
    script = "\n".join([ONE_NODE, SECOND_NODE if nodes == 2 else "", command])
    argv = ["timeout", "--signal=KILL", str(seconds), *ISOLATED, script]
    settings = os.environ | {"SECOND_CPU": str(max(os.sched_getaffinity(0)))}
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, env=settings)
    rows = re.findall(r"\b([a-z_]+) (\d+) ([\d.e+]+)$", done.stdout, re.MULTILINE)
    if done.returncode or not rows:
        sys.exit(f"{name} ended with status {done.returncode} after {len(rows)} rows: {done.stderr.strip()[-600:]}")
    return {(test, int(size)): float(time) for test, size, time in rows}


def compare(
    title: str,
    commands: dict[str, str],
    rounds: int,
    *,
    nodes: int = 1,
    seconds: int = 300,
    rivals: list[str] | None = None,
) -> None:
    """The lead is that of the first command over the best of `rivals`, by default all. Others run only three rounds."""
    ours, *others = commands
    rivals = rivals or others
    samples: dict[Row, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for done in range(rounds):
        print(f"round {done + 1} of {rounds}", file=sys.stderr)
        for name in (name for name in commands if done < 3 or name in (ours, *rivals)):
            for row, time in measure(name, commands[name], nodes, seconds).items():
                samples[row][name].append(time)
    print(f"{title + ', us':20}", *(f"{name:>12}" for name in [*commands, "lead"]))
    leads = []
    for (test, size), rounds_by_name in samples.items():
        # The second best, which a host that moves the CPUs apart for a while does not spoil.
        times = {name: sorted(seen)[:2][-1] for name, seen in rounds_by_name.items()}
        leads.append(min(times[name] for name in rivals) / times[ours])
        cells = (f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in [*times.values(), leads[-1]])
        print(f"{test:10}{size:>10}", *(f"{cell:>12}" for cell in cells))
    print(f"geometric mean of the leads {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}\n", flush=True)

"""Endpoints and processes for the tests."""

import os
import re
import select
import signal
import socket
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[3]
COMMAND = Path(sysconfig.get_path("scripts")) / "nearwire"
PATIENCE = 60
MIB = 1 << 20
PRELUDE = """
import asyncio, os, signal, sys, threading, time
import nearwire, nearwire.aio
MIB = 1 << 20
def say(*words): print(*words, flush=True)
"""
CONNECT = """
endpoint = nearwire.Endpoint()
peer = endpoint.connect(os.environ["ADDRESS"])
endpoint.establish(peer)
"""


def needs(is_here, what):
    if not is_here:
        if os.environ.get("NEARWIRE_TEST_STRICT") == "1":
            pytest.fail(f"it needs {what}")
        pytest.skip(f"it needs {what}", allow_module_level=True)


def pattern(length, seed=0):
    return np.random.default_rng(seed).integers(256, size=length, dtype=np.uint8)


def connected(a, b, route):
    to_b, to_a = a.connect(b.address), b.connect(a.address)
    assert a.establish(to_b, timeout=PATIENCE).transport == b.establish(to_a, timeout=PATIENCE).transport == route
    return to_b, to_a


def eventually(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline, "it has not come about"
        time.sleep(0.002)


def make_certificates(folder):
    """By the manual's commands."""
    script = re.findall(r"^```sh\n(new=.*?)^```", (ROOT / "docs/encryption.md").read_text(), re.DOTALL | re.MULTILINE)
    subprocess.run(["sh", "-ec", *script], cwd=folder, check=True, capture_output=True, timeout=PATIENCE)


def reserve_port():
    """A socket that keeps a port free for an endpoint to listen on."""
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reserved


class Child(subprocess.Popen):
    def hear(self):
        line = b""
        while not line.endswith(b"\n"):
            assert select.select([self.stdout], [], [], PATIENCE)[0], "the child says nothing"
            byte = self.stdout.read(1)
            assert byte, f"the child has ended: {self.stderr.read().decode()}"
            line += byte
        return line.decode().strip()

    def tell(self, line=""):
        self.stdin.write(f"{line}\n".encode())

    def finish(self, status=0):
        """Gives its output and its errors."""
        output, errors = (text.decode() for text in self.communicate(timeout=PATIENCE * 1.5))
        assert self.returncode == status, f"{output}\n{errors}"
        return output, errors

    def state(self):
        return Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0]

    def stop(self):
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def go_on(self):
        self.send_signal(signal.SIGCONT)


class Children:
    def __init__(self):
        self.started = []

    def command(self, arguments, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        # A shell's background job ignores SIGINT, and its children would too.
        arguments = ["env", "--default-signal=INT", *arguments]
        self.started.append(Child(arguments, env=environment, bufsize=0, start_new_session=True, **pipes))
        return self.started[-1]

    def python(self, code, **variables):
        return self.command([sys.executable, "-c", PRELUDE + textwrap.dedent(code)], **variables)

    def peer_of(self, endpoint, code, route="shm"):
        """A process that runs `code` with an `endpoint` and a `peer`, and what `endpoint` calls it."""
        child = self.python(CONNECT + textwrap.dedent(code), ADDRESS=endpoint.address, NEARWIRE_ROUTES=route)
        eventually(lambda: any(peer.pid == child.pid and peer.route for peer in endpoint.peers))
        (peer,) = (peer for peer in endpoint.peers if peer.pid == child.pid)
        assert peer.route.transport == route
        return child, peer

    def job(self, size, code, route="shm"):
        with reserve_port() as reserved:
            job = {"NEARWIRE_SIZE": size, "NEARWIRE_ROOT": f"127.0.0.1:{reserved.getsockname()[1]}"}
            job |= {"NEARWIRE_KEY": "for this test", "NEARWIRE_ROUTES": route}
            code = "import numpy as np\n" + textwrap.dedent(code)
            ranks = [self.python(code, NEARWIRE_RANK=rank, **job) for rank in range(size)]
            eventually(lambda: all(rank.poll() is not None for rank in ranks))
        return ranks

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for child in self.started:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
            child.__exit__(None, None, None)

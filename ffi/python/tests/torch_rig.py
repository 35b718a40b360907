"""Tests whose bodies run as the ranks of a PyTorch job. Each rank is a fork of a process that has imported PyTorch."""

import importlib
import importlib.util
import inspect
import multiprocessing
import os
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pytest
from rig import PATIENCE, eventually, needs

needs(importlib.util.find_spec("torch"), "PyTorch")

import torch
import torch.distributed as dist

import nearwire.torch  # noqa: F401

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["pytest", "torch._dynamo", "torch.distributed.fsdp", "torch.distributed.checkpoint"])
needs_2_14 = pytest.mark.skipif(torch.__version__ < "2.14", reason="only PyTorch 2.14 has backends in Python")


class Rank:
    """What a test's body gets. Its flags reach the other ranks by files, and so not by the backend."""

    def __init__(self, rank, size, folder):
        self.rank, self.size, self.folder = rank, size, Path(folder)

    def join(self, backend="nearwire", timeout=PATIENCE):
        store = dist.FileStore(str(self.folder / "store"))
        dist.init_process_group(
            backend, store=store, rank=self.rank, world_size=self.size, timeout=timedelta(0, timeout)
        )

    def raise_flag(self, name):
        (self.folder / f"{name}-{self.rank}").touch()

    def await_flag(self, name, *ranks):
        eventually(lambda: all((self.folder / f"{name}-{rank}").exists() for rank in ranks or range(self.size)))

    def meet(self, name="met"):
        self.raise_flag(name)
        self.await_flag(name)


def routes_taken():
    endpoint = dist.group.WORLD._get_backend(torch.device("cpu")).member.endpoint
    return {peer.route.transport for peer in endpoint.peers if peer.route} - {"loopback"}


def run_rank(place, me, joins, arguments):
    route = arguments.get("route", "shm")
    os.environ |= {"NEARWIRE_INTERFACES": "lo", "GLOO_SOCKET_IFNAME": "lo", "NEARWIRE_ROUTES": route}
    torch.set_num_threads(1)
    if joins:
        me.join()
        assert routes_taken() == ({route} if me.size > 1 else set())
    getattr(importlib.import_module(place[0]), place[1]).body(me, **arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


def on_ranks(size, *, joins=True, statuses=None):
    """The body's first parameter is a `Rank`, and the others are pytest's."""

    def decorate(body):
        def test(**arguments):
            with tempfile.TemporaryDirectory() as folder:
                place, mes = (body.__module__, body.__name__), [Rank(rank, size, folder) for rank in range(size)]
                ranks = [FORKS.Process(target=run_rank, args=(place, me, joins, arguments)) for me in mes]
                try:
                    for rank in ranks:
                        rank.start()
                    deadline = time.monotonic() + 1.5 * PATIENCE
                    for rank in ranks:
                        rank.join(deadline - time.monotonic())
                    assert [rank.exitcode for rank in ranks] == (statuses or [0] * size)
                finally:
                    for rank in ranks:
                        if rank.is_alive():
                            rank.kill()

        signature = inspect.signature(body)
        test.__signature__, test.body = signature.replace(parameters=[*signature.parameters.values()][1:]), body
        return test

    return decorate

"""As python_pair.py, between two asyncio loops.

python asyncio_pair.py zmq|nearwire
"""

import asyncio
import multiprocessing
import os
import pickle
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from python_pair import Link


async def zmq(rank: int, partner: Connection) -> Link:
    import zmq.asyncio

    socket = zmq.asyncio.Context.instance().socket(zmq.PAIR)
    (socket.connect if rank else socket.bind)("ipc://@asyncio_pair")

    async def send_object(value: Any) -> None:
        parts: list[pickle.PickleBuffer] = []
        await socket.send_multipart([pickle.dumps(value, 5, buffer_callback=parts.append), *parts], copy=False)

    async def recv_object() -> Any:
        head, *parts = await socket.recv_multipart(copy=False)
        return pickle.loads(head.buffer, buffers=[part.buffer for part in parts])

    return Link(lambda array: socket.send(array, copy=False), socket.recv_into, send_object, recv_object)


async def nearwire(rank: int, partner: Connection) -> Link:
    import nearwire.aio

    endpoint = nearwire.aio.Endpoint(interfaces=["lo"])
    partner.send(str(endpoint.address))
    peer = await endpoint.connect(partner.recv())
    return Link(
        lambda array: endpoint.send(peer, array, tag=1),
        lambda array: endpoint.recv_into(array, peer, tag=1),
        lambda value: endpoint.send_object(peer, value, tag=2),
        lambda: endpoint.recv_object(peer, tag=2),
    )


async def measure(rank: int, link: Link, test: str, size: int) -> None:
    out, into = np.zeros(size, np.uint8), np.zeros(size, np.uint8)

    async def send(mark: int) -> None:
        out[::64] = mark
        await (link.send(out) if test == "buffer" else link.send_object({"step": mark, "weights": out}))

    async def receive(mark: int) -> None:
        got = (await link.recv_into(into), into)[1] if test == "buffer" else (await link.recv_object())["weights"]
        assert got[0] == mark if size <= 64 else (got[::64] == mark).all()

    async def trial(rounds: int) -> float:
        start = time.perf_counter()
        for done in range(rounds):
            for half in (receive, send) if rank else (send, receive):
                await half(done & 0xFF)
        return (time.perf_counter() - start) / rounds / 2

    rounds = max(3, min(500, (64 << 20) // size))
    median = statistics.median([await trial(rounds) for _ in range(6)][1:])
    if rank == 0:
        print(test, size, f"{median * 1e6:.4g}", flush=True)


async def play(rank: int, partner: Connection) -> None:
    link = await globals()[sys.argv[1]](rank, partner)
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    for test in ("buffer", "object"):
        for size in (8, 64 << 10, 1 << 20, 64 << 20):
            await measure(rank, link, test, size)
    await (link.recv_object() if rank else link.send_object(None))
    await asyncio.sleep(0.1)


def run(rank: int, partner: Connection) -> None:
    asyncio.run(play(rank, partner))


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=run, args=(1, theirs))
    child.start()
    run(0, ours)
    child.join()

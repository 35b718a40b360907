"""A coordinator on asyncio that tells a finished collaborator from a killed one. Run it as `python federated.py`."""

import asyncio
import multiprocessing
import os
import signal

import numpy as np

import nearwire
import nearwire.aio

MODEL, UPDATE = 1, 2


def collaborate(address: nearwire.Address, name: str, rounds: int, crashes: bool) -> None:
    endpoint = nearwire.Endpoint(name=name)
    coordinator = endpoint.connect(address)
    for _ in range(rounds):
        model = endpoint.recv_object(coordinator, MODEL, timeout=60)
        model["weights"] += 1
        endpoint.send_object(coordinator, model, UPDATE)
    if crashes:
        os.kill(os.getpid(), signal.SIGKILL)
    # It simply returns. The exit closes its endpoint in order.


async def train(endpoint: nearwire.aio.Endpoint, peer: nearwire.Peer, weights: np.ndarray) -> np.ndarray | None:
    try:
        await endpoint.send_object(peer, {"weights": weights}, MODEL)
        return np.asarray((await endpoint.recv_object(peer, UPDATE, timeout=60))["weights"])
    except nearwire.PeerClosed:
        print(f"{peer.name} has finished")
    except nearwire.PeerDied as error:
        print(f"{peer.name} was lost: {error}")
    return None


async def main() -> None:
    plans = [("clinic", 3, False), ("phone", 1, True), ("hospital", 5, False)]
    async with nearwire.aio.Endpoint(name="coordinator") as endpoint:
        for plan in plans:
            multiprocessing.get_context("spawn").Process(target=collaborate, args=(endpoint.address, *plan)).start()
        peers = [(await endpoint.watch(timeout=60)).peer for _ in plans]
        weights = np.zeros(1_000_000, np.float32)
        while peers:
            updates = await asyncio.gather(*(train(endpoint, peer, weights) for peer in peers))
            peers = [peer for peer, update in zip(peers, updates, strict=True) if update is not None]
            if peers:
                weights = np.mean([update for update in updates if update is not None], axis=0)
        print(f"the model has had {weights[0]:.0f} rounds")


if __name__ == "__main__":
    asyncio.run(main())

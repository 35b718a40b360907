"""An embedding store that many clients read and update. Run it as `python embedding_store.py`."""

import multiprocessing

import numpy as np

import nearwire

PULL, PUSH = 1, 2
CLIENTS, STEPS, ROWS, WIDTH = 8, 100, 100_000, 64


def train(address: nearwire.Address, seed: int) -> None:
    random = np.random.default_rng(seed)
    with nearwire.Endpoint(name=f"trainer {seed}", listen=False) as endpoint:
        store = endpoint.connect(address)
        for _ in range(STEPS):
            rows = random.integers(ROWS, size=32)
            embeddings = endpoint.call(store, PULL, rows, timeout=60).array(np.float32, (-1, WIDTH))
            endpoint.call_object(store, PUSH, (rows, np.ones_like(embeddings)), timeout=60)


def answer(call: nearwire.IncomingCall, table: np.ndarray) -> None:
    try:
        if call.method == PULL:
            call.reply(table[call.payload.array(np.int64)])
        else:
            np.add.at(table, *call.payload.load())
            call.reply_object(None)
    except (IndexError, ValueError) as error:  # One client's mistake must not end the service.
        call.reply_error(400, str(error))


def main() -> None:
    table, finished = np.zeros((ROWS, WIDTH), np.float32), 0
    with nearwire.Endpoint(name="store") as endpoint:
        for seed in range(CLIENTS):
            multiprocessing.get_context("spawn").Process(target=train, args=(endpoint.address, seed)).start()
        while finished < CLIENTS:
            news = endpoint.wait_next(timeout=120)
            if isinstance(news, nearwire.IncomingCall):
                answer(news, table)
            elif news.kind == "ended":
                finished += 1
                print(news.peer.ending)
    print(f"{finished} clients made {table[:, 0].sum():.0f} updates")


if __name__ == "__main__":
    main()

"""Ranks swap large arrays, which mpi4py pickles into buffers that are mapped anew each time.

Usage: sendrecv.py BYTES ROUNDS
"""

import sys
from importlib import import_module

# By name, because the type checker runs without these packages.
MPI, numpy = import_module("mpi4py.MPI"), import_module("numpy")


def main(length: int, rounds: int) -> None:
    world = MPI.COMM_WORLD
    rank, size, words = world.rank, world.size, length // 8
    # Each word of each array in the job has a value of its own.
    mine = numpy.arange(rank * words, (rank + 1) * words, dtype=numpy.int64)
    for number in range(rounds):
        # Half way round first, which is on the other node, and then on through every other distance.
        step = (size // 2 - 1 + number) % (size - 1) + 1
        source = (rank - step) % size
        received = world.sendrecv(mine, dest=(rank + step) % size, source=source)
        received -= mine
        if not received.min() == received.max() == (source - rank) * words:
            sys.exit(f"round {number}: wrong bytes from rank {source}")
        del received
        mine += size * words
    print(f"{rounds} arrays were right", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))

"""Groups and their collectives."""

import array
import functools
import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from . import _native, _objects
from ._base import Memory
from ._errors import make
from ._native import Peer
from ._request import Request

R = TypeVar("R")
Reduction: TypeAlias = Literal["sum", "product", "min", "max", "average", "and", "or", "xor"]
Counts: TypeAlias = Sequence[int] | None
# The kind, the data, the input, the reduction, the root, the counts and the input's counts. None is a barrier.
Collective: TypeAlias = tuple[str, Memory, Memory, str, int, Counts, Counts] | None
# Collectives to carry out in turn, and then their result.
Steps: TypeAlias = Generator[Collective, None, Any]


class Collectives(Generic[R]):
    """The collectives, for any way of waiting for them. Every rank must make the same ones, in the same order.

    Each works in place on `data`, unless it is given an `input` to read from. A block is one rank's share of a buffer.
    Blocks lie in the order of the ranks, and are equally long unless `counts` gives the items of each.
    """

    def __init__(self, endpoint: _native.Endpoint, core: _native.Group) -> None:
        self._endpoint, self._core = endpoint, core

    def _run(self, collective: Collective, timeout: float | None) -> R:
        raise NotImplementedError

    def barrier(self, *, timeout: float | None = None) -> R:
        """Ends once every rank has entered it."""
        return self._run(None, timeout)

    def broadcast(self, data: Memory, root: int = 0, *, timeout: float | None = None) -> R:
        """Gives every rank's `data` the items of the root's."""
        return self._run(("broadcast", data, None, "sum", root, None, None), timeout)

    def reduce(
        self, data: Memory, op: Reduction = "sum", root: int = 0, *, input: Memory = None, timeout: float | None = None
    ) -> R:
        """Combines all ranks' numbers, item by item, in the root's `data`. The others' are left as they are."""
        return self._run(("reduce", data, input, op, root, None, None), timeout)

    def allreduce(
        self, data: Memory, op: Reduction = "sum", *, input: Memory = None, timeout: float | None = None
    ) -> R:
        """Combines all ranks' numbers, item by item. Every rank gets the same bits."""
        return self._run(("allreduce", data, input, op, 0, None, None), timeout)

    def gather(
        self, data: Memory, root: int = 0, *, input: Memory = None, counts: Counts = None, timeout: float | None = None
    ) -> R:
        """Brings every rank's block to the root's `data`. In place, each other rank's `data` is its block."""
        return self._run(("gather", data, input, "sum", root, counts, None), timeout)

    def scatter(
        self, data: Memory, root: int = 0, *, input: Memory = None, counts: Counts = None, timeout: float | None = None
    ) -> R:
        """Gives each rank's `data` its block of the root's. In place, the root's `data` has all the blocks."""
        return self._run(("scatter", data, input, "sum", root, counts, None), timeout)

    def allgather(
        self, data: Memory, *, input: Memory = None, counts: Counts = None, timeout: float | None = None
    ) -> R:
        """Brings every rank's block to every rank's `data`. In place, a rank's own block is in its place there."""
        return self._run(("allgather", data, input, "sum", 0, counts, None), timeout)

    def reduce_scatter(
        self,
        data: Memory,
        op: Reduction = "sum",
        *,
        input: Memory = None,
        counts: Counts = None,
        timeout: float | None = None,
    ) -> R:
        """Gives each rank its block of the combined numbers. In place, that lands in its place in `data`."""
        return self._run(("reduce_scatter", data, input, op, 0, counts, None), timeout)

    def alltoall(
        self,
        data: Memory,
        *,
        input: Memory = None,
        counts: Counts = None,
        input_counts: Counts = None,
        timeout: float | None = None,
    ) -> R:
        """Sends each rank its block, and puts the block from each in `data`."""
        return self._run(("alltoall", data, input, "sum", 0, counts, input_counts), timeout)


class BaseGroup(Collectives[R]):
    @property
    def rank(self) -> int:
        """This endpoint's rank, from 0."""
        return self._core.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._core.size

    @functools.cached_property
    def peers(self) -> tuple[Peer, ...]:
        """The peers, in the order of their ranks."""
        return tuple(self._core.peers)

    @functools.cached_property
    def _ranks(self) -> dict[Peer | None, int]:
        return {peer: rank for rank, peer in enumerate(self.peers)}

    def rank_of(self, peer: Peer | None) -> int | None:
        """The rank of a peer, such as a message's source or an error's peer. None if it is not in the group."""
        return self._ranks.get(peer)

    def _broadcast_object(self, value: object, root: int) -> Steps:
        message = _objects.dumps(value) if self.rank == root else b""
        length = array.array("Q", [len(message)])
        yield "broadcast", length, None, "sum", root, None, None
        room = bytearray(0 if self.rank == root else length[0])
        yield "broadcast", message or room, None, "sum", root, None, None
        return value if self.rank == root else _objects.loads(room)

    def _gather_object(self, value: object, root: int | None) -> Steps:
        """With no root, every rank gets the values."""
        message, lengths = _objects.dumps(value), array.array("Q", bytes(8 * self.size))
        lengths[self.rank], gets_them = len(message), root in (None, self.rank)
        yield "allgather", lengths, None, "sum", 0, None, None
        room = bytearray(sum(lengths) if gets_them else 0)
        yield "allgather" if root is None else "gather", room, message, "sum", root or 0, lengths, None
        bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        return [_objects.loads(room[start:end]) for start, end in bounds] if gets_them else None

    def _scatter_object(self, values: Sequence[object], root: int) -> Steps:
        messages = [_objects.dumps(value) for value in values] if self.rank == root else [b""] * self.size
        if len(messages) != self.size:
            raise make("invalid_input", f"there are {len(messages)} values to scatter, for {self.size} ranks")
        lengths = array.array("Q", map(len, messages))
        yield "broadcast", lengths, None, "sum", root, None, None
        room = bytearray(lengths[self.rank])
        yield "scatter", room, b"".join(messages), "sum", root, lengths, None
        return _objects.loads(room)

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.Group: rank {self.rank} of {self.size}>"


def time_left(timeout: float | None) -> Iterator[float | None]:
    """The time-outs of steps that share one. The first is checked as it was given."""
    start = time.monotonic()
    yield timeout
    while True:
        yield timeout and max(0.0, timeout - (time.monotonic() - start))


class Starter(Collectives[Request[None]]):
    """A group's collectives as requests."""

    def _run(self, collective: Collective, timeout: float | None) -> Request[None]:
        return Request(self._core.start(self._endpoint, collective, timeout))


class Group(BaseGroup[None]):
    """Peers in an order, its ranks, that take part in collectives together.

    Each collective works in place on `data`, unless it is given an `input` to read from. One that fails after it has
    started also fails the group, on every rank.
    """

    def _run(self, collective: Collective, timeout: float | None) -> None:
        self._core.run(self._endpoint, collective, timeout)

    def _run_all(self, steps: Steps, timeout: float | None) -> Any:
        for left in time_left(timeout):
            try:
                collective = next(steps)
            except StopIteration as end:
                return end.value
            self._run(collective, left)

    @property
    def start(self) -> Starter:
        """The same collectives as requests, as in `group.start.allreduce(gradients)`."""
        return Starter(self._endpoint, self._core)

    def broadcast_object(self, value: object = None, root: int = 0, *, timeout: float | None = None) -> Any:
        """Gives every rank the root's value."""
        return self._run_all(self._broadcast_object(value, root), timeout)

    def allgather_object(self, value: object, *, timeout: float | None = None) -> list[Any]:
        """Gives every rank the list of all ranks' values."""
        return list(self._run_all(self._gather_object(value, None), timeout))

    def gather_object(self, value: object, root: int = 0, *, timeout: float | None = None) -> Any:
        """Gives the root the list of all ranks' values, and the others None."""
        return self._run_all(self._gather_object(value, root), timeout)

    def scatter_object(self, values: Sequence[object] = (), root: int = 0, *, timeout: float | None = None) -> Any:
        """Gives each rank its own of the root's values."""
        return self._run_all(self._scatter_object(values, root), timeout)

    def split(self, color: int | None, key: int = 0, *, timeout: float | None = None) -> "Group | None":
        """The group of the ranks that give the same color, in the order of their keys. With None, a rank gets none."""
        core = self._core.split(self._endpoint, color, key, timeout)
        return core and Group(self._endpoint, core)

    def shrink(self, *, timeout: float | None = None) -> "Group":
        """The group of the ranks that still live, each of which must call this."""
        return Group(self._endpoint, self._core.shrink(self._endpoint, timeout))

"""Jobs: a fixed number of ranks that a launcher starts, and that find each other."""

from types import TracebackType
from typing import Any, Generic, Self, TypeVar, Unpack

from . import _native
from ._base import BaseEndpoint, Settings, as_text
from ._endpoint import Endpoint
from ._group import BaseGroup, Group
from ._native import Peer

E = TypeVar("E", bound=BaseEndpoint)
G = TypeVar("G", bound=BaseGroup[Any])


class BaseJob(Generic[E, G]):
    endpoint: E
    """The endpoint that the peers belong to."""
    group: G
    """The group of all the ranks."""

    def __init__(self, endpoint: E, group: G) -> None:
        self.endpoint, self.group = endpoint, group

    @property
    def rank(self) -> int:
        """This process's rank, from 0."""
        return self.group.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self.group.size

    @property
    def peers(self) -> tuple[Peer, ...]:
        """A peer for each rank, this one's own included. Each connects on first use."""
        return self.group.peers

    def rank_of(self, peer: Peer | None) -> int | None:
        """The rank of a peer, such as a message's source. None if it is not in the job."""
        return self.group.rank_of(peer)

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.Job: rank {self.rank} of {self.size}>"


class Job(BaseJob[Endpoint, Group]):
    """This process's part in a job. `from_env` or `join` gives it."""

    @classmethod
    def from_env(cls, **settings: Unpack[Settings]) -> Self:
        """Joins the job that this process was started in, and waits for its ranks. With no launcher it has one."""
        return cls._join(settings, None)

    @classmethod
    def join(cls, rank: int, size: int, root: str, **settings: Unpack[Settings]) -> Self:
        """Joins as `rank` of `size`. Rank 0 listens at `root`, a "host:port". Across nodes, all need the same `key`."""
        return cls._join(settings, (rank, size, root))

    @classmethod
    def _join(cls, settings: Settings, place: tuple[int, int, str] | None) -> Self:
        endpoint, group = _native.Joining(as_text(settings), False, place).finish()
        return cls(Endpoint._of(endpoint), Group(endpoint, group))

    def barrier(self, *, timeout: float | None = None) -> None:
        """Waits until every rank has entered. After a time-out, the next call waits in the same barrier."""
        self.endpoint._core.barrier(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Closes the endpoint, and tells the launcher that this rank is done. It is not a barrier."""
        self.endpoint.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.endpoint.__exit__(kind, error, traceback)

"""Jobs for asyncio."""

import math
from types import TracebackType
from typing import Self, Unpack

from .. import _native
from .._base import Settings, as_text
from .._job import BaseJob
from ._driver import run, until
from ._endpoint import Endpoint
from ._group import Group


class Job(BaseJob[Endpoint, Group]):
    """This process's part in a job. `from_env` or `join` gives it."""

    @classmethod
    async def from_env(cls, **settings: Unpack[Settings]) -> Self:
        """Joins the job that this process was started in, and waits for its ranks. With no launcher it has one."""
        return await cls._join(settings, None)

    @classmethod
    async def join(cls, rank: int, size: int, root: str, **settings: Unpack[Settings]) -> Self:
        """Joins as `rank` of `size`. Rank 0 listens at `root`, a "host:port". Across nodes, all need the same `key`."""
        return await cls._join(settings, (rank, size, root))

    @classmethod
    async def _join(cls, settings: Settings, place: tuple[int, int, str] | None) -> Self:
        joining = _native.Joining(as_text(settings), True, place)
        await until(lambda: joining.wait(0), math.inf)
        endpoint, group = joining.finish()
        return cls(Endpoint._of(endpoint), Group(endpoint, group))

    async def barrier(self, *, timeout: float | None = None) -> None:
        """Waits until every rank has entered. After a time-out, the next call waits in the same barrier."""
        await run(self.endpoint._core.barrier, timeout)

    async def close(self, timeout: float | None = None) -> None:
        """Closes the endpoint, and tells the launcher that this rank is done. It is not a barrier."""
        await self.endpoint.close(timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self.endpoint.__aexit__(kind, error, traceback)

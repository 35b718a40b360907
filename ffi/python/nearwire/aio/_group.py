"""Groups for asyncio."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from typing import Any

from .._errors import make
from .._group import BaseGroup, Collective, Steps, time_left
from ._driver import run


class Group(BaseGroup[Coroutine[Any, Any, None]]):
    """As `nearwire.Group`. Collectives start in the order in which they are awaited, and run one after another.

    To cancel one that has started fails the group.
    """

    _users = 0

    @contextlib.asynccontextmanager
    async def _turn(self, timeout: float | None) -> AsyncIterator[Iterator[float | None]]:
        """An object takes two collectives, between which no other may come."""
        if not self._users:
            # A lock serves only one loop.
            self._lock = asyncio.Lock()
        self._users, left = self._users + 1, time_left(timeout)
        try:
            await self._acquire(next(left) if self._users > 1 else None)
            try:
                yield left
            finally:
                self._lock.release()
        finally:
            self._users -= 1

    async def _acquire(self, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout):
                await self._lock.acquire()
        except TimeoutError:
            raise make("timed_out", "the deadline passed behind the group's earlier collectives") from None

    async def _run(self, collective: Collective, timeout: float | None) -> None:
        async with self._turn(timeout) as left:
            await run(self._core.run, self._endpoint, collective, next(left))

    async def _run_all(self, steps: Steps, timeout: float | None) -> Any:
        async with self._turn(timeout) as left:
            while True:
                try:
                    collective = next(steps)
                except StopIteration as end:
                    return end.value
                await run(self._core.run, self._endpoint, collective, next(left))

    async def broadcast_object(self, value: object = None, root: int = 0, *, timeout: float | None = None) -> Any:
        """Gives every rank the root's value."""
        return await self._run_all(self._broadcast_object(value, root), timeout)

    async def allgather_object(self, value: object, *, timeout: float | None = None) -> list[Any]:
        """Gives every rank the list of all ranks' values."""
        return list(await self._run_all(self._gather_object(value, None), timeout))

    async def gather_object(self, value: object, root: int = 0, *, timeout: float | None = None) -> Any:
        """Gives the root the list of all ranks' values, and the others None."""
        return await self._run_all(self._gather_object(value, root), timeout)

    async def scatter_object(
        self, values: Sequence[object] = (), root: int = 0, *, timeout: float | None = None
    ) -> Any:
        """Gives each rank its own of the root's values."""
        return await self._run_all(self._scatter_object(values, root), timeout)

    async def split(self, color: int | None, key: int = 0, *, timeout: float | None = None) -> "Group | None":
        """The group of the ranks that give the same color, in the order of their keys. With None, a rank gets none."""
        async with self._turn(timeout) as left:
            core = await run(self._core.split, self._endpoint, color, key, next(left))
        return core and Group(self._endpoint, core)

    async def shrink(self, *, timeout: float | None = None) -> "Group":
        """The group of the ranks that still live, each of which must call this."""
        return Group(self._endpoint, await run(self._core.shrink, self._endpoint, timeout))

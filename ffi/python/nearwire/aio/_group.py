"""Groups for asyncio."""

from collections.abc import Coroutine
from typing import Any

from .._group import BaseGroup, Collective, Steps, time_left
from ._driver import run


class Group(BaseGroup[Coroutine[Any, Any, None]]):
    """As `nearwire.Group`. A collective starts when it is awaited, and to cancel it after that fails the group."""

    async def _run(self, collective: Collective, timeout: float | None) -> None:
        await run(self._core.run, self._endpoint, collective, timeout)

    async def _run_all(self, steps: Steps, timeout: float | None) -> Any:
        for left in time_left(timeout):
            try:
                collective = next(steps)
            except StopIteration as end:
                return end.value
            await self._run(collective, left)

    async def broadcast_object(self, value: object = None, root: int = 0, *, timeout: float | None = None) -> Any:
        """Gives every rank the root's value."""
        return await self._run_all(self._broadcast_object(value, root), timeout)

    async def allgather_object(self, value: object, *, timeout: float | None = None) -> list[Any]:
        """Gives every rank the list of all ranks' values."""
        return list(await self._run_all(self._allgather_object(value), timeout))

    async def split(self, color: int | None, key: int = 0, *, timeout: float | None = None) -> "Group | None":
        """The group of the ranks that give the same color, in the order of their keys. With None, a rank gets none."""
        core = await run(self._core.split, self._endpoint, color, key, timeout)
        return core and Group(self._endpoint, core)

    async def shrink(self, *, timeout: float | None = None) -> "Group":
        """The group of the ranks that still live, each of which must call this."""
        return Group(self._endpoint, await run(self._core.shrink, self._endpoint, timeout))

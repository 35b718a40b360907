"""Regions for asyncio."""

from typing import Any, Self

from .._base import Memory
from .._region import AtomicOp, BaseRegion, BaseRemoteRegion, name_of
from ._driver import run


class Region(BaseRegion):
    """A region of this endpoint's. It is open until it is closed, or neither it nor any array of it is left."""

    async def close(self) -> None:
        """Denies peers' later accesses. Arrays stay usable, here and in peers that have mapped it."""
        await run(self._core.close, self._endpoint)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()


class RemoteRegion(BaseRemoteRegion):
    """A peer's region. Offsets are in bytes, and each access has taken effect when it returns."""

    async def put(self, data: Memory, offset: int = 0, *, timeout: float | None = None) -> None:
        """Writes a buffer to the region."""
        await run(self._core.put, data, offset, timeout)

    async def get(self, buffer: Memory, offset: int = 0, *, timeout: float | None = None) -> None:
        """Fills a buffer from the region."""
        await run(self._core.get, buffer, offset, timeout)

    async def atomic(self, op: AtomicOp, operands: Memory, offset: int = 0, *, timeout: float | None = None) -> None:
        """Updates one number for each in the array `operands`, and of their type. Each update is atomic."""
        await run(self._core.atomic, op, operands, offset, timeout)

    async def fetch_atomic(
        self, op: AtomicOp, operand: float = 0, offset: int = 0, *, dtype: object = int, timeout: float | None = None
    ) -> Any:
        """Atomically updates one number, and gives what it was."""
        return await run(self._core.fetch_atomic, op, operand, offset, name_of(dtype), timeout)

    async def compare_swap(
        self, expected: float, new: float, offset: int = 0, *, dtype: object = int, timeout: float | None = None
    ) -> Any:
        """Atomically replaces one number if it has the bits of `expected`, and gives what it was."""
        return await run(self._core.compare_swap, expected, new, offset, name_of(dtype), timeout)

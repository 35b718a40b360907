"""Regions: memory that peers reach by a key, with puts, gets and atomics."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from . import _native
from ._base import Memory
from ._errors import make
from ._native import Buffer, Peer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

Access: TypeAlias = Literal["read-write", "read-only", "frozen"]
AtomicOp: TypeAlias = Literal["add", "min", "max", "and", "or", "xor", "swap", "load"]


def create(endpoint: _native.Endpoint, content: Any, access: Access) -> _native.OwnRegion:
    # A NumPy integer has the buffer protocol too, and a tensor of one item has `__index__`.
    if hasattr(content, "__index__") and not hasattr(content, "__len__"):
        return endpoint.create_region(operator.index(content), None, access)
    return endpoint.create_region(0, content, access)


def name_of(dtype: object) -> str:
    """Takes a name, `int` or `float`, or a dtype of NumPy's or PyTorch's."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return {"int": "int64", "float": "float64"}.get(name, name)


class BaseRegion:
    def __init__(self, endpoint: _native.Endpoint, core: _native.OwnRegion) -> None:
        self._endpoint, self._core = endpoint, core

    @property
    def key(self) -> int:
        """What a peer needs to open it."""
        return self._core.key

    @property
    def buffer(self) -> Buffer:
        """Its bytes, which stay for as long as anything views them, even once the region has closed."""
        return self._core.buffer

    @property
    def nbytes(self) -> int:
        """Its length."""
        return len(self.buffer)

    def array(
        self, dtype: "DTypeLike | None" = None, shape: int | Sequence[int] | None = None, *, offset: int = 0
    ) -> "NDArray[Any]":
        """A NumPy array over its bytes. See `Buffer.array`."""
        return self.buffer.array(dtype, shape, offset=offset)

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.Region: {self.nbytes} bytes>"


class Region(BaseRegion):
    """A region of this endpoint's. It is open until it is closed, or neither it nor any array of it is left."""

    def close(self) -> None:
        """Denies peers' later accesses. Arrays stay usable, here and in peers that have mapped it."""
        self._core.close(self._endpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


class BaseRemoteRegion:
    def __init__(self, core: _native.PeersRegion) -> None:
        self._core = core

    @property
    def peer(self) -> Peer:
        """Its owner."""
        return self._core.owner

    @property
    def key(self) -> int:
        """The key that it was opened with."""
        return self._core.key

    @property
    def nbytes(self) -> int:
        """Its length."""
        return self._core.nbytes

    @property
    def route(self) -> Literal["mapped", "rdma", "messages"]:
        """How accesses reach it."""
        return self._core.route

    @property
    def refusal(self) -> str | None:
        """Why messages serve it, if they do."""
        return self._core.refusal

    @property
    def buffer(self) -> Buffer | None:
        """Its bytes, if it is mapped here. They stay for as long as anything views them, even if the owner dies."""
        return self._core.buffer

    def array(
        self, dtype: "DTypeLike | None" = None, shape: int | Sequence[int] | None = None, *, offset: int = 0
    ) -> "NDArray[Any]":
        """A NumPy array over its bytes, which must be mapped here. See `Buffer.array`."""
        if (buffer := self.buffer) is None:
            raise make("invalid_input", f"the region is not mapped here ({self.refusal or self.route}). Use `get`")
        return buffer.array(dtype, shape, offset=offset)

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.RemoteRegion: {self.nbytes} bytes of {self.peer}, {self.route}>"


class RemoteRegion(BaseRemoteRegion):
    """A peer's region. Offsets are in bytes, and each access has taken effect when it returns."""

    def put(self, data: Memory, offset: int = 0, *, timeout: float | None = None) -> None:
        """Writes a buffer to the region."""
        self._core.put(data, offset, timeout)

    def get(self, buffer: Memory, offset: int = 0, *, timeout: float | None = None) -> None:
        """Fills a buffer from the region."""
        self._core.get(buffer, offset, timeout)

    def atomic(self, op: AtomicOp, operands: Memory, offset: int = 0, *, timeout: float | None = None) -> None:
        """Updates one number for each in the array `operands`, and of their type. Each update is atomic."""
        self._core.atomic(op, operands, offset, timeout)

    def fetch_atomic(
        self, op: AtomicOp, operand: float = 0, offset: int = 0, *, dtype: object = int, timeout: float | None = None
    ) -> Any:
        """Atomically updates one number, and gives what it was."""
        return self._core.fetch_atomic(op, operand, offset, name_of(dtype), timeout)

    def compare_swap(
        self, expected: float, new: float, offset: int = 0, *, dtype: object = int, timeout: float | None = None
    ) -> Any:
        """Atomically replaces one number if it has the bits of `expected`, and gives what it was."""
        return self._core.compare_swap(expected, new, offset, name_of(dtype), timeout)

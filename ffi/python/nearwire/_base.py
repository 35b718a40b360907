"""What the blocking endpoint and asyncio's have in common: the settings, and the calls that never wait."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import ClassVar, Self, TypeAlias, TypedDict, Unpack

from . import _native
from ._errors import Error, make
from ._native import Address, Filter, Peer, Status, Tag

# Before Python 3.12 no type says "has the buffer protocol".
Memory: TypeAlias = object
Label: TypeAlias = int | Tag
Wanted: TypeAlias = int | Tag | Filter | None
Watched: TypeAlias = bool | int | Tag | Filter


class Settings(TypedDict, total=False):
    """The keywords of an endpoint or a job. Each overrides the variable of its name, as `budget` does NEARWIRE_BUDGET.

    Each also takes that variable's text, such as "256M", or None to leave it alone.
    """

    name: str | None
    routes: str | Iterable[str] | None
    listen: bool | str | None
    interfaces: str | Iterable[str] | None
    advertise: str | Iterable[str] | None
    rdma_device: str | None
    rdma_traffic_class: int | None
    rdma_service_level: int | None
    port: int | str | range | None
    key: str | bytes | None
    shm_dir: str | os.PathLike[str] | None
    budget: int | str | None
    envelopes: int | str | None
    recv_limit: int | str | None
    pool_limit: int | str | None
    timeout: float | str | timedelta | None
    resume: float | str | timedelta | None
    checksum: bool | str | None
    cross_memory: bool | str | None
    encrypt: bool | str | None
    tls_cert: str | os.PathLike[str] | None
    tls_key: str | os.PathLike[str] | None
    tls_ca: str | os.PathLike[str] | None
    tls_crl: str | os.PathLike[str] | None


def as_text(settings: Mapping[str, object]) -> list[tuple[str, str | bytes]]:
    return [(name, _text_of(name, value)) for name, value in settings.items() if value is not None]


def _text_of(name: str, value: object) -> str | bytes:
    match value:
        case bytes() if name == "key":
            return value
        case str() | bytes() | os.PathLike():
            return os.fsdecode(value)
        case timedelta():
            return f"{value.total_seconds():f}"
        case range() if value and value.step == 1:
            return f"{value[0]}-{value[-1]}"
        case bool():
            return "on" if value else "off"
        case float():
            return f"{value:.9f}".removesuffix(".000000000")
        case Iterable() if not isinstance(value, range | Mapping):
            items = list(value)
            if items and all(isinstance(item, str) for item in items):
                return ",".join(items)
        case _ if hasattr(value, "__index__"):
            return str(value.__index__())
    raise make("invalid_input", f"the setting `{name}` cannot be this {type(value).__name__}")


def filter_of(messages: Watched) -> Wanted:
    """For the native calls in which None stands for no message."""
    if messages is None:
        raise TypeError("`messages` must be False, True, a tag or a Filter, not None")
    return Filter() if messages is True else None if messages is False else messages


class BaseEndpoint:
    _IS_ASYNC: ClassVar[bool]
    # So that the end of a `with` does not raise again what an explicit close has raised.
    _has_reported_close = False

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._core = _native.Endpoint(as_text(settings), self._IS_ASYNC)

    @classmethod
    def _of(cls, core: _native.Endpoint) -> Self:
        endpoint = cls.__new__(cls)
        endpoint._core = core
        return endpoint

    @property
    def address(self) -> Address:
        """What another endpoint needs to connect to this one. Its text holds a secret."""
        return self._core.address

    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the process that forked this one."""
        return self._core.closed

    @property
    def peers(self) -> list[Peer]:
        """Every peer that it knows, those that ended lately included."""
        return self._core.peers()

    @property
    def counters(self) -> dict[str, int]:
        """Its operations, the messages and calls that wait in it, and its memory. A peer has counters of its own."""
        return self._core.counters()

    def try_probe(self, source: Peer | None = None, tag: Wanted = None) -> Status | None:
        """The envelope of the message that a receive would get now, or None.

        If `source` has ended and left no such message, it raises that ending, as a receive would.
        """
        return self._core.try_probe(source, tag)

    def discard(self, source: Peer | None = None, tag: Wanted = None) -> int:
        """Drops every message that such a receive could get now, and says how many there were."""
        return self._core.discard(source, tag)

    def disconnect(self, peer: Peer, reason: str = "") -> None:
        """Ends a peer and drops its messages. It learns the reason, and may connect again as a new peer."""
        self._core.disconnect(peer, reason)

    def _await_close(self, timeout: float) -> bool:
        try:
            return self._core.await_close(timeout)
        except Error:
            self._has_reported_close = True
            raise

    def __repr__(self) -> str:
        kind = type(self)
        return f"<{kind.__module__}.{kind.__name__}: {'closed' if self.closed else f'port {self.address.port}'}>"


class BaseMessage:
    def __init__(self, core: _native.Claim) -> None:
        self._core = core

    @property
    def status(self) -> Status:
        """Its envelope."""
        return self._core.status

    def decline(self) -> None:
        """Drops it. If its sender still waits, that gets Declined."""
        self._core.decline()

    def __repr__(self) -> str:
        return repr(self.status).replace("nearwire.Status", f"{type(self).__module__}.Message", 1)

"""The exceptions."""

from typing import Any, Literal, TypeAlias

from ._native import Peer, Status

Kind: TypeAlias = Literal[
    "abandoned",
    "aborted",
    "cancelled",
    "closed",
    "corrupt",
    "declined",
    "denied",
    "died",
    "disconnected",
    "endpoint_closed",
    "interrupted",
    "invalid_input",
    "mismatch",
    "protocol",
    "refused",
    "remote",
    "reset",
    "system",
    "timed_out",
    "too_large",
    "truncated",
    "unreachable",
    "unsupported",
]


class Error(Exception):
    """A failure, whose text says which peer, which step, and what to change."""

    kind: Kind = "system"
    """The cause, more finely than the class gives it, such as "reset" or "too_large"."""
    peer: Peer | None = None
    """The peer that it concerns."""
    status: Status | None = None
    """The envelope of the message that it concerns."""
    code: int | None = None
    """The code that a server gave."""
    reason: str | None = None
    """The text that a server gave, or the reason for a disconnection."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A peer means nothing to another process.
        fields = {name: value for name, value in vars(self).items() if name not in ("peer", "status")}
        return type(self), self.args, fields | ({"errno": self.errno} if isinstance(self, OSError) else {})


class InvalidInput(Error, ValueError):
    """An argument, an address or a setting is not valid."""


class EndpointClosed(Error):
    """This endpoint has been closed."""


class Timeout(Error, TimeoutError):
    """The deadline passed."""


class Truncated(Error, BufferError):
    """The buffer was too short. It holds the start of the message, and `status.nbytes` is the full length."""


class Declined(Error):
    """The receiver declined or discarded the message, or could not take one so long. The link goes on."""


class TooLarge(Error):
    """A message is longer than the setting `recv_limit`, or a shared buffer than `pool_limit`."""


class PeerError(Error, ConnectionError):
    """A peer has ended, or could not be reached."""


class PeerClosed(PeerError):
    """The peer closed its endpoint in order."""


class PeerDied(PeerError):
    """The peer went away without closing."""


class PeerDisconnected(PeerError):
    """One side's program removed the other, and gave this `reason`."""


class RemoteError(Error):
    """A server answered a call with an error, which has a `code` and a `reason`."""


class GroupError(Error):
    """Ranks made different collectives, or one gave its collective up."""


class Denied(Error, PermissionError):
    """An access to a region was refused, and touched nothing."""


class ResourceError(Error, OSError):
    """The system refused memory, a descriptor, a port or a thread."""


_CLASSES: dict[str, type[Error]] = {
    "invalid_input": InvalidInput,
    "endpoint_closed": EndpointClosed,
    "timed_out": Timeout,
    "truncated": Truncated,
    "closed": PeerClosed,
    "died": PeerDied,
    **dict.fromkeys(("unreachable", "refused", "protocol", "corrupt", "abandoned", "reset"), PeerError),
    "disconnected": PeerDisconnected,
    "declined": Declined,
    "too_large": TooLarge,
    "remote": RemoteError,
    "mismatch": GroupError,
    "aborted": GroupError,
    "denied": Denied,
    "system": ResourceError,
}


def make(
    kind: Kind,
    message: str,
    errno: int | None = None,
    peer: Peer | None = None,
    status: Status | None = None,
    code: int | None = None,
    reason: str | None = None,
) -> Error:
    error = _CLASSES.get(kind, Error)(message)
    error.kind, error.peer, error.status, error.code, error.reason = kind, peer, status, code, reason
    if isinstance(error, OSError):
        error.errno = errno
    return error

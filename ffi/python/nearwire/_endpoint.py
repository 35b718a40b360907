"""The blocking endpoint."""

from collections.abc import Iterable
from types import TracebackType
from typing import Any, Self

from . import _objects, _process
from ._base import BaseEndpoint, BaseMessage, Label, Memory, Wanted, Watched, filter_of
from ._group import Group
from ._native import Address, Buffer, Event, IncomingCall, Peer, Route, Status
from ._region import Access, Region, RemoteRegion, create
from ._request import Request


class Endpoint(BaseEndpoint):
    """One participant: it has an address, and sends to and receives from any number of peers.

    The keywords are the NEARWIRE_ variables in lower case, such as `name`, `port`, `key`, `interfaces`, `timeout`
    and `tls_cert`. `Settings` has them all.

    Any thread may call, and a thread of its own moves messages while Python computes.
    It closes at the end of a `with`, once it is garbage, or at exit.

    Data is anything with the buffer protocol or DLPack, contiguous in C order. A `timeout` is in seconds. A receive
    with no `source` takes any peer's message, and one with no `tag` takes any tag.
    """

    _IS_ASYNC = False

    def close(self, timeout: float | None = None) -> None:
        """Finishes sends, and waits until each peer's side has everything. It raises if anything may be lost.

        It waits up to `timeout`, or else the setting of that name. Other threads' waits raise EndpointClosed.
        """
        self._core.begin_close(timeout)
        try:
            _process.check_closed(self._await_close(_process.time_to_close(timeout)))
        finally:
            _process.finish_logging()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with _process.leaving(error) as timeout:
            if not self._has_reported_close:
                self.close(timeout)

    # Peers

    def connect(self, address: Address | str | bytes, *, timeout: float | None = None) -> Peer:
        """The peer at an address, which connects on first use. For "host:port", this waits for the listener."""
        return self._core.connect(address, timeout)

    def establish(self, peer: Peer, *, timeout: float | None = None) -> Route:
        """Connects to the peer now, and gives the route."""
        return self._core.establish(peer, timeout)

    def watch(self, *, messages: Watched = False, timeout: float | None = None) -> Event:
        """Waits for a peer to arrive or end, or for a message if `messages` is True or a tag.

        A message is reported until it has been received.
        """
        return self._core.watch(filter_of(messages), timeout)

    # Messages

    def send(self, peer: Peer, data: Memory, tag: Label = 0, *, timeout: float | None = None) -> None:
        """Sends a buffer, or a list of them as one message. One of more than 64 KiB may wait for its receive."""
        self._core.send(peer, data, tag, timeout)

    def send_sync(self, peer: Peer, data: Memory, tag: Label = 0, *, timeout: float | None = None) -> None:
        """Sends a buffer, and waits until a receive has matched it."""
        self._core.send_sync(peer, data, tag, timeout)

    def recv(
        self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None
    ) -> tuple[Buffer, Status]:
        """Receives a message of any length, into private and writable memory."""
        return self._core.recv(source, tag, timeout)

    def recv_into(
        self, buffer: Memory, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None
    ) -> Status:
        """Receives a message into the start of `buffer`. If that is too short, it raises Truncated."""
        return self._core.recv_into(buffer, source, tag, timeout)

    def send_object(self, peer: Peer, value: object, tag: Label = 0, *, timeout: float | None = None) -> None:
        """Sends anything that can be pickled, as one message. Its arrays go from where they lie."""
        self._core.send(peer, _objects.dump_parts(value), tag, timeout)

    def recv_object(self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None) -> Any:
        """Receives and unpickles an object, which trusts its sender to run code here.

        To learn the sender too, use `recv` and then the buffer's `load`.
        """
        return _objects.loads(self._core.recv(source, tag, timeout)[0])

    def probe(self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None) -> Status:
        """Waits until such a receive would match, and gives the envelope. The message stays where it is."""
        return self._core.probe(source, tag, timeout)

    def claim(self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None) -> "Message":
        """As `probe`, and no other receive or probe will see the message."""
        return Message(self._core.claim(source, tag, timeout))

    # Requests

    def start_send(self, peer: Peer, data: Memory, tag: Label = 0) -> Request[None]:
        """Starts a `send`."""
        return Request(self._core.start_send(peer, data, tag))

    def start_recv(self, source: Peer | None = None, tag: Wanted = None) -> Request[tuple[Buffer, Status]]:
        """Starts a `recv`."""
        return Request(self._core.start_recv(source, tag))

    def start_recv_into(self, buffer: Memory, source: Peer | None = None, tag: Wanted = None) -> Request[Status]:
        """Starts a `recv_into`."""
        return Request(self._core.start_recv_into(buffer, source, tag))

    def start_send_object(self, peer: Peer, value: object, tag: Label = 0) -> Request[None]:
        """Starts a `send_object`. The value's arrays are among its buffers."""
        return self.start_send(peer, _objects.dump_parts(value), tag)

    def start_recv_object(self, source: Peer | None = None, tag: Wanted = None) -> Request[Any]:
        """Starts a `recv_object`."""
        return Request(self._core.start_recv(source, tag), lambda received: _objects.loads(received[0]))

    def start_call(self, peer: Peer, method: int, data: Memory = b"") -> Request[Buffer]:
        """Starts a `call`."""
        return Request(self._core.start_call(peer, method, data))

    # Calls

    def call(self, peer: Peer, method: int, data: Memory = b"", *, timeout: float | None = None) -> Buffer:
        """Calls a method of the peer's, and gives the reply. After a time-out, the server may still run it."""
        return self._core.call(peer, method, data, timeout)

    def call_object(self, peer: Peer, method: int, value: object = None, *, timeout: float | None = None) -> Any:
        """As `call`, with objects. The server uses `call.payload.load` and `call.reply_object`."""
        return _objects.loads(self._core.call(peer, method, _objects.dumps(value), timeout))

    def notify(self, peer: Peer, method: int, data: Memory = b"", *, timeout: float | None = None) -> None:
        """As `call`, with no reply."""
        self._core.notify(peer, method, data, timeout)

    def next_call(self, *, timeout: float | None = None) -> IncomingCall:
        """Waits for a call or a notification. Clients take turns."""
        return self._core.next_call(timeout)

    def wait_next(self, *, messages: Watched = False, timeout: float | None = None) -> IncomingCall | Event:
        """The one wait of a service: for a call, or for what `watch` would find."""
        return self._core.wait_next(filter_of(messages), timeout)

    # Shared buffers

    def take_buffer(self, nbytes: int, *, timeout: float | None = None) -> Buffer:
        """A writable buffer from the pool, which may hold an earlier one's bytes. It waits while the pool is full."""
        return self._core.take_buffer(nbytes, timeout)

    def send_buffer(
        self, peers: Peer | Iterable[Peer], buffer: Buffer, tag: Label = 0, *, timeout: float | None = None
    ) -> None:
        """Sends a buffer of the pool to one peer or many. Local ones read it in place, so never write it again."""
        self._core.send_buffer([peers] if isinstance(peers, Peer) else list(peers), buffer, tag, timeout)

    def recv_buffer(
        self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None
    ) -> tuple[Buffer, Status]:
        """Receives any message, read-only and if possible in place. It goes back once nothing views it."""
        return self._core.recv_buffer(source, tag, timeout)

    # Regions and groups

    def create_region(self, content: int | Memory, access: Access = "read-write") -> Region:
        """Makes a region of so many zero bytes, or of a copy of a buffer."""
        return Region(self._core, create(self._core, content, access))

    def open_region(self, peer: Peer, key: int, *, timeout: float | None = None) -> RemoteRegion:
        """Opens a peer's region, which is mapped here if it can be."""
        return RemoteRegion(self._core.open_region(peer, key, timeout))

    def group(self, peers: Iterable[Peer]) -> Group:
        """A group of these peers, each of which must make one of the same list.

        One of them is this endpoint, as `connect` gives it for its own address.
        """
        return Group(self._core, self._core.group(list(peers)))


class Message(BaseMessage):
    """A message that has been claimed. If it is dropped, it is declined."""

    def recv(self, *, timeout: float | None = None) -> Buffer:
        """Receives it into private and writable memory."""
        return self._core.recv(timeout)

    def recv_into(self, buffer: Memory, *, timeout: float | None = None) -> None:
        """Receives it into the start of `buffer`. If that is too short, the message stays claimed."""
        self._core.recv_into(buffer, timeout)

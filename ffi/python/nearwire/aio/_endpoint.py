"""The endpoint for asyncio."""

import asyncio
from collections.abc import Iterable
from types import TracebackType
from typing import Any, Self

from .. import _objects, _process
from .._base import BaseEndpoint, BaseMessage, Label, Memory, Wanted, Watched, filter_of
from .._errors import make
from .._native import Address, Buffer, Event, IncomingCall, Peer, Route, Status
from .._region import Access, create
from ._driver import in_thread, run, until
from ._group import Group
from ._region import Region, RemoteRegion


class Endpoint(BaseEndpoint):
    """As `nearwire.Endpoint`, with calls that are awaited. It has no requests, as tasks do their job.

    It belongs to no loop, and a thread of its own moves messages while the loop is busy.
    """

    _IS_ASYNC = True

    async def close(self, timeout: float | None = None) -> None:
        """Finishes sends, and waits until each peer's side has everything. It raises if anything may be lost.

        If this is cancelled, the close goes on.
        """
        self._core.begin_close(timeout)
        try:
            _process.check_closed(await until(lambda: self._await_close(0), _process.time_to_close(timeout)))
        finally:
            await until(_process.has_finished_logging, _process.TIME_TO_LOG)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        # That is how `asyncio.run` delivers Ctrl-C.
        with _process.leaving(error, asyncio.CancelledError) as timeout:
            if not self._has_reported_close:
                await self.close(timeout)

    # Peers

    async def connect(self, address: Address | str | bytes, *, timeout: float | None = None) -> Peer:
        """The peer at an address, which connects on first use. For "host:port", this waits for the listener."""
        return await run(self._core.connect, address, timeout)

    async def establish(self, peer: Peer, *, timeout: float | None = None) -> Route:
        """Connects to the peer now, and gives the route."""
        return await run(self._core.establish, peer, timeout)

    async def watch(self, *, messages: Watched = False, timeout: float | None = None) -> Event:
        """Waits for a peer to arrive or end, or for a message if `messages` is True or a tag.

        A message is reported until it has been received.
        """
        return await run(self._core.watch, filter_of(messages), timeout)

    # Messages

    async def send(self, peer: Peer, data: Memory, tag: Label = 0, *, timeout: float | None = None) -> None:
        """Sends a buffer, or a list of them as one message. One of more than 64 KiB may wait for its receive.

        If it is cut short while the peer stalls, it first waits up to half a second for the buffer to be free.
        """
        await run(self._core.send, peer, data, tag, timeout)

    async def send_sync(self, peer: Peer, data: Memory, tag: Label = 0, *, timeout: float | None = None) -> None:
        """Sends a buffer, and waits until a receive has matched it."""
        await run(self._core.send_sync, peer, data, tag, timeout)

    async def recv(
        self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None
    ) -> tuple[Buffer, Status]:
        """Receives a message of any length, into private and writable memory."""
        return await run(self._core.recv, source, tag, timeout)

    async def recv_into(
        self, buffer: Memory, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None
    ) -> Status:
        """Receives a message into the start of `buffer`. If that is too short, it raises Truncated."""
        return await run(self._core.recv_into, buffer, source, tag, timeout)

    async def send_object(self, peer: Peer, value: object, tag: Label = 0, *, timeout: float | None = None) -> None:
        """Sends anything that can be pickled, as one message. Its arrays go from where they lie."""
        await run(self._core.send, peer, _objects.dump_parts(value), tag, timeout)

    async def recv_object(self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None) -> Any:
        """Receives and unpickles an object, which trusts its sender to run code here.

        To learn the sender too, use `recv` and then the buffer's `load`.
        """
        return _objects.loads((await run(self._core.recv, source, tag, timeout))[0])

    async def probe(self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None) -> Status:
        """Waits until such a receive would match, and gives the envelope. The message stays where it is."""
        return await run(self._core.probe, source, tag, timeout)

    async def claim(self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None) -> "Message":
        """As `probe`, and no other receive or probe will see the message."""
        return Message(await run(self._core.claim, source, tag, timeout))

    # Calls

    async def call(self, peer: Peer, method: int, data: Memory = b"", *, timeout: float | None = None) -> Buffer:
        """Calls a method of the peer's, and gives the reply. After a time-out, the server may still run it."""
        return await run(self._core.call, peer, method, data, timeout)

    async def call_object(self, peer: Peer, method: int, value: object = None, *, timeout: float | None = None) -> Any:
        """As `call`, with objects. The server uses `call.payload.load` and `call.reply_object`."""
        return _objects.loads(await run(self._core.call, peer, method, _objects.dumps(value), timeout))

    async def notify(self, peer: Peer, method: int, data: Memory = b"", *, timeout: float | None = None) -> None:
        """As `call`, with no reply."""
        await run(self._core.notify, peer, method, data, timeout)

    async def next_call(self, *, timeout: float | None = None) -> IncomingCall:
        """Waits for a call or a notification. Clients take turns."""
        return await run(self._core.next_call, timeout)

    async def wait_next(self, *, messages: Watched = False, timeout: float | None = None) -> IncomingCall | Event:
        """The one wait of a service: for a call, or for what `watch` would find."""
        return await run(self._core.wait_next, filter_of(messages), timeout)

    # Shared buffers

    async def take_buffer(self, nbytes: int, *, timeout: float | None = None) -> Buffer:
        """A writable buffer from the pool, which may hold an earlier one's bytes. It waits while the pool is full."""
        return await run(self._core.take_buffer, nbytes, timeout)

    async def send_buffer(
        self, peers: Peer | Iterable[Peer], buffer: Buffer, tag: Label = 0, *, timeout: float | None = None
    ) -> None:
        """Sends a buffer of the pool to one peer or many. Local ones read it in place, so never write it again."""
        await run(self._core.send_buffer, [peers] if isinstance(peers, Peer) else list(peers), buffer, tag, timeout)

    async def recv_buffer(
        self, source: Peer | None = None, tag: Wanted = None, *, timeout: float | None = None
    ) -> tuple[Buffer, Status]:
        """Receives any message, read-only and if possible in place. It goes back once nothing views it."""
        return await run(self._core.recv_buffer, source, tag, timeout)

    # Regions and groups

    async def create_region(self, content: int | Memory, access: Access = "read-write") -> Region:
        """Makes a region of so many zero bytes, or of a copy of a buffer."""
        return Region(self._core, await in_thread(create, self._core, content, access))

    async def open_region(self, peer: Peer, key: int, *, timeout: float | None = None) -> RemoteRegion:
        """Opens a peer's region, which is mapped here if it can be."""
        return RemoteRegion(await run(self._core.open_region, peer, key, timeout))

    def group(self, peers: Iterable[Peer]) -> Group:
        """A group of these peers, each of which must make one of the same list.

        One of them is this endpoint, as `connect` gives it for its own address.
        """
        return Group(self._core, self._core.group(list(peers)))


class Message(BaseMessage):
    """A message that has been claimed. If it is dropped, it is declined."""

    _receiving: "asyncio.Task[Buffer] | None" = None

    async def recv(self, *, timeout: float | None = None) -> Buffer:
        """Receives it into private and writable memory. If this is cut short, the next call goes on with it."""
        self._receiving = self._receiving or asyncio.create_task(run(self._core.recv, None))
        if not (await asyncio.wait([self._receiving], timeout=timeout))[0]:
            raise make("timed_out", "the deadline passed for a claimed message")
        return self._receiving.result()

    async def recv_into(self, buffer: Memory, *, timeout: float | None = None) -> None:
        """As `recv`, and copies it to the start of `buffer`."""
        await in_thread((await self.recv(timeout=timeout))._copy_to, buffer)

"""Point-to-point messages. They are requests of the endpoint, so they wait for no collective and need no thread."""

import threading
import time
from typing import Any

from torch import Tensor
from torch.distributed import DistBackendError

from .._errors import Error, PeerClosed, PeerError, Timeout
from .._native import Peer, Tag
from .._request import Request
from ._errors import BadArgument, translate
from ._member import Member
from ._tensors import dense, memory, only, store
from ._work import Work

# A receive from any rank looks this often whether a rank has ended, in seconds.
CHECK_EVERY = 1.0


class MessageWork(Work):
    def __init__(self, member: Member, tensor: Tensor, rank: int | None, tag: int, is_send: bool) -> None:
        super().__init__(member, [tensor])
        member.queue.check_open()
        self._rank, self._is_send = rank, is_send
        whom = "any rank" if rank is None else f"rank {rank}"
        self._place = f"{member.place}: the {'send to' if is_send else 'receive from'} {whom} with tag {tag} failed"
        # The group's context fills the bits that PyTorch's tag leaves.
        self._tag = Tag(member.context >> 32 << 32 | tag & 0xFFFF_FFFF, space=member.context & 0xFFFF_FFFF)
        self._lock, self._dense = threading.Lock(), dense(tensor)
        self._has_ended = False
        self._failure: Exception | None = None
        peer = None if rank is None else self._peer_of(rank)
        try:
            self._request: Request[Any]
            if peer and is_send:
                self._request = member.endpoint.start_send(peer, memory(self._dense), tag=self._tag)
            else:
                self._request = member.endpoint.start_recv_into(memory(self._dense), peer, tag=self._tag)
        except Error as error:
            raise translate(error, self._place) from None

    def _peer_of(self, rank: int) -> Peer:
        if not 0 <= rank < self._member.size:
            raise BadArgument(f"a group of {self._member.size} has no rank {rank}")
        return self._member.group.peers[rank]

    def _await(self, timeout: float | None) -> None:
        limit = timeout or self._member.timeout
        deadline = time.monotonic() + limit
        while not self._has_ended:
            left = max(0.0, deadline - time.monotonic())
            try:
                self._end(self._request.wait(min(left, CHECK_EVERY)), None)
            except Timeout as error:
                if self._request.done():
                    self._collect()
                elif left > CHECK_EVERY:
                    self._check_ranks()
                elif timeout:
                    goes_on = f"{self._place.removesuffix(' failed')} goes on, but the wait timed out after {limit:g} s"
                    raise DistBackendError(goes_on) from None
                else:
                    self._give_up(error)
            except Error as error:
                self._end(None, error)

    def _check_ranks(self) -> None:
        """A receive from any rank names no peer, so none's ending would fail it."""
        if self._rank is not None:
            return
        member, closed = self._member, []
        for rank, peer in enumerate(member.group.peers):
            try:
                member.endpoint.try_probe(peer, self._tag)
            except PeerError as error:
                closed += [rank] * isinstance(error, PeerClosed)
                if not isinstance(error, PeerClosed) or len(closed) == member.size - 1:
                    error.args = (f"it lacks rank {rank}: {error}",)
                    return self._give_up(error)

    def _give_up(self, why: Error) -> None:
        self._request.cancel()
        if self._request.done():
            self._collect(why)
        else:
            self._end(None, why)

    def _collect(self, why_cancelled: Error | None = None) -> None:
        try:
            self._end(self._request.wait(), None)
        except Error as error:
            self._end(None, why_cancelled if why_cancelled and error.kind == "cancelled" else error)

    def _end(self, status: Any, error: Error | None) -> None:
        with self._lock:
            if self._has_ended:
                return
            if error:
                self._failure = translate(error, self._place)
            elif not self._is_send:
                self._rank = self._member.group.rank_of(status.source)
                store(self._outputs[0], self._dense)
            self._has_ended = True

    def _error(self) -> Exception | None:
        return self._failure

    def _see_to_future(self) -> None:
        threading.Thread(target=self._complete, name="nearwire-torch", daemon=True).start()

    def is_completed(self) -> bool:
        if not self._has_ended and self._request.done():
            self._collect()
        return self._has_ended

    def _source_rank(self) -> int:
        if self._is_send or self._rank is None:
            raise BadArgument("only a receive that has ended has a source")
        return self._rank

    source_rank = _source_rank


def send(member: Member, tensors: list[Tensor], rank: int, tag: int) -> Work:
    return MessageWork(member, only(tensors), rank, tag, is_send=True)


def recv(member: Member, tensors: list[Tensor], rank: int, tag: int) -> Work:
    return MessageWork(member, only(tensors), rank, tag, is_send=False)


def recv_anysource(member: Member, tensors: list[Tensor], tag: int) -> Work:
    return MessageWork(member, only(tensors), None, tag, is_send=False)


ALL = (send, recv, recv_anysource)

"""One rank's part in one process group, and the endpoint that a process's groups share."""

import array
import atexit
import os
import threading
import time
import weakref

from torch._C._distributed_c10d import Store

from .._endpoint import Endpoint
from .._errors import Error
from .._process import HURRIED_CLOSE, logger
from ._errors import listed, translate
from ._meeting import Meeting
from ._queue import WorkQueue

# Collectives that a script has left under way get this many seconds when it ends.
TIME_AT_EXIT = 5.0

_lock = threading.Lock()
_members: weakref.WeakSet["Member"] = weakref.WeakSet()


class Member:
    """`ranks` has the number in the whole job of each of the group's ranks."""

    endpoint: Endpoint

    def __init__(self, store: Store, rank: int, ranks: list[int], timeout: float) -> None:
        self.rank, self.size, self.ranks, self.timeout = rank, len(ranks), ranks, timeout
        self.place = f"nearwire, on rank {ranks[rank]}"
        """What each error starts with."""
        meeting = Meeting(store, rank, ranks, timeout, self.place)
        if ranks != list(range(self.size)):
            self.place += f", in a group that counts the job's {listed(ranks)} from 0"
        self.queue = WorkQueue(self.place)
        try:
            self._share_endpoint()
            self.group = self.endpoint.group(map(self.endpoint.connect, meeting.swap(str(self.endpoint.address))))
            # Ranks that cannot reach each other learn it now, and the store outlasts all use of it.
            self.group.barrier(timeout=timeout)
            meeting.tidy()
            # The barrier's links join all ranks, so they share a node if each of those is local.
            routes = (peer.route for peer in self.group.peers)
            is_local = array.array("B", [not any(route and route.transport in ("tcp", "rdma") for route in routes)])
            self.group.allreduce(is_local, "and", timeout=timeout)
        except BaseException as error:
            self._release_endpoint(HURRIED_CLOSE)
            if isinstance(error, Error):
                raise translate(error, self.place) from None
            raise
        self.is_one_node = bool(is_local[0])
        self.context = int(meeting.token, 16)
        """Keeps the group's messages apart from those of others."""

    def _share_endpoint(self) -> None:
        name = None if os.environ.get("NEARWIRE_NAME", "").strip() else f"torch-{self.ranks[self.rank]}"
        with _lock:
            self.endpoint = next((member.endpoint for member in _members), None) or Endpoint(name=name)
            _members.add(self)

    def _release_endpoint(self, timeout: float | None) -> None:
        with _lock:
            is_last = list(_members) == [self]
            _members.discard(self)
        try:
            if is_last:
                self.endpoint.close(timeout)
        except Error as error:
            logger.warning("%s: %s", self.place, error)

    def abort(self) -> None:
        """Fails the collective that is under way, and all later ones, on every rank."""
        if not self.endpoint.closed:
            self.group.start.barrier().cancel()

    def leave(self) -> None:
        """Lets the collectives that have been started end first."""
        self.queue.close(None)
        self._release_endpoint(None)


def _end_all() -> None:
    """A thread that is still inside PyTorch when the interpreter ends would abort the process."""
    deadline = time.monotonic() + TIME_AT_EXIT
    for member in list(_members):
        if not member.queue.close(deadline):
            member.abort()
            member.queue.close(time.monotonic() + TIME_AT_EXIT)


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    for member in _members:
        member.queue.refuse("a forked process cannot use its parent's process group")
    _members.clear()


atexit.register(_end_all)
os.register_at_fork(after_in_child=_forget_all)

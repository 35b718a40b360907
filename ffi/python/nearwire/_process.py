"""What a process has one of: the thread that feeds `logging`, and the hooks for fork and exit."""

import atexit
import contextlib
import copy  # noqa: F401 (for the native module)
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Iterator

from . import _native
from ._errors import Error, make

# After Ctrl-C, a stalled peer may hold a close up for only this many seconds.
HURRIED_CLOSE = 1.0
# A close waits this long for handlers of the log, which may need a lock that its caller holds.
TIME_TO_LOG = 1.0

logger = logging.getLogger("nearwire")
_log_thread: threading.Thread | None = None
_is_hooked = False


def install() -> None:
    _begin()
    os.register_at_fork(after_in_child=_begin)
    atexit.register(_close_all)


def _begin() -> None:
    global _is_hooked
    _is_hooked = False
    _native.begin_process(threading.main_thread().ident or 0)


def start_logging() -> None:
    """The native module calls this when a process that has no endpoint opens one."""
    global _log_thread
    _hook_multiprocessing()
    thread = threading.Thread(target=_log, name="nearwire-log", daemon=True)
    thread.start()
    _log_thread = thread


def _log() -> None:
    while records := _native.next_records():
        for level, line in records:
            logger.log(level, "%s", line)


def has_finished_logging() -> bool:
    """False while the thread writes the log's last lines, once no endpoint is left."""
    thread = _log_thread
    return not thread or not thread.is_alive() or thread is threading.current_thread() or _native.has_endpoints()


def finish_logging() -> None:
    deadline = time.monotonic() + TIME_TO_LOG
    while _log_thread and not has_finished_logging() and time.monotonic() < deadline:
        _log_thread.join(0.01)


def time_to_close(timeout: float | None) -> float:
    """How long to wait for a close, which may have begun earlier and with a longer time-out."""
    return math.inf if timeout is None else timeout + 1


def check_closed(has_closed: bool) -> None:
    if not has_closed:
        raise make("timed_out", "the deadline passed, and the close that began earlier goes on")


@contextlib.contextmanager
def leaving(error: BaseException | None, interrupt: type[BaseException] = KeyboardInterrupt) -> Iterator[float | None]:
    """For the close at the end of a `with`. It gives the time-out, and lets no failure hide the body's own `error`."""
    try:
        yield HURRIED_CLOSE if isinstance(error, KeyboardInterrupt | interrupt) else None
    except Error as failure:
        if error is None:
            raise
        error.add_note(f"Closing the endpoint failed too: {failure}")


def _close_all() -> None:
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for failure in _native.close_all(HURRIED_CLOSE if was_interrupted else None):
        logger.debug("an endpoint that was closed at exit failed: %s", failure)
    finish_logging()


def _hook_multiprocessing() -> None:
    """A child of `multiprocessing` may leave by `os._exit`, which skips `atexit`. Its peers would see it die."""
    global _is_hooked
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and not _is_hooked:
        from multiprocessing.util import Finalize

        Finalize(None, _close_after_threads, exitpriority=-100)
        _is_hooked = True


def _close_after_threads() -> None:
    """Such a child runs its finalisers first, and waits for its threads only then."""

    def others() -> list[threading.Thread]:
        return [it for it in threading.enumerate() if it.is_alive() and not it.daemon and it not in unawaited]

    def close() -> None:
        unawaited.append(threading.current_thread())
        while threads := others():
            threads[0].join()
        _close_all()

    unawaited = [threading.main_thread(), threading.current_thread()]
    if others():
        threading.Thread(target=close, name="nearwire-exit").start()
    else:
        close()

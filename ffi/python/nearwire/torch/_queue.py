"""The order of one group's collectives, and the threads that run those which the program does not wait for."""

import collections
import queue
import threading
import time
import weakref
from collections.abc import Callable

from torch.distributed import DistBackendError

from .._errors import Error
from ._errors import translate

# One can go on with the next collective while the other runs a future's callbacks.
THREADS = 2

_here = threading.local()


class Task:
    """A collective, with the copying that it needs before and after."""

    __slots__ = ("error", "is_done", "run")

    def __init__(self, run: Callable[[], None]) -> None:
        self.run: Callable[[], None] | None = run
        self.error: Exception | None = None
        self.is_done = False


class WorkQueue:
    """Runs tasks one at a time, in the order in which they came. A thread that needs one done runs those before it."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._refusal: str | None = None
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._tasks: collections.deque[Task] = collections.deque()
        self._runner: int | None = None
        self._waiters = 0
        self._callbacks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def check_open(self) -> None:
        if self._refusal:
            raise DistBackendError(f"{self._place}: {self._refusal}")

    def add(self, task: Task) -> None:
        self.check_open()
        if self._runner == threading.get_ident():
            raise DistBackendError(f"{self._place}: a signal handler started a collective in the midst of another")
        self._tasks.append(task)

    def finish(self, task: Task) -> None:
        while True:
            with self._lock:
                if self._runner and not task.is_done:
                    self._wait(lambda: task.is_done or not self._runner, None)
                if task.is_done:
                    return
                first, self._runner = self._tasks.popleft(), threading.get_ident()
            self._run(first)
            if first is task:
                return

    def watch(self, task: Task, timeout: float) -> bool:
        """Waits, and leaves the running to the queue's threads. False if the time has passed."""
        with self._lock:
            return self._wait(lambda: task.is_done, timeout)

    def _wait(self, is_so: Callable[[], bool], timeout: float | None) -> bool:
        if self._runner == threading.get_ident():
            raise DistBackendError(f"{self._place}: a signal handler waited for a collective in the midst of one")
        self._waiters += 1
        try:
            return self._changed.wait_for(is_so, timeout)
        finally:
            self._waiters -= 1

    def _run(self, task: Task) -> None:
        try:
            assert task.run
            task.run()
        except Error as error:
            task.error = translate(error, self._place)
        except Exception as error:  # noqa: BLE001 (whoever waits for the task raises it)
            task.error = error
        except BaseException:
            task.error = DistBackendError(f"{self._place}: the collective was interrupted")
            raise
        finally:
            with self._lock:
                task.run, task.is_done, self._runner = None, True, None
                if self._waiters:
                    self._changed.notify_all()

    def submit(self, callback: Callable[[], None]) -> None:
        """Has one of the queue's threads call it."""
        self._callbacks.put(callback)
        if not self._threads:
            self._start_threads()

    def _start_threads(self) -> None:
        with self._lock:
            while len(self._threads) < THREADS:
                thread = threading.Thread(target=_serve, args=(self._callbacks,), name="nearwire-torch", daemon=True)
                thread.start()
                self._threads.append(thread)
            weakref.finalize(self, self._callbacks.put, None).atexit = False

    def is_own_thread(self) -> bool:
        return getattr(_here, "callbacks", None) is self._callbacks

    def close(self, deadline: float | None) -> bool:
        """Takes no more tasks, and waits for those that it has. False if the deadline has passed."""
        self._refusal = self._refusal or "the process group has been destroyed"
        self._callbacks.put(None)
        # A signal handler or a callback cannot wait for what it has interrupted.
        if self._runner == threading.get_ident() or self.is_own_thread():
            return True
        for thread in self._threads:
            thread.join(deadline and max(0.0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def refuse(self, why: str) -> None:
        """For a forked child, which has none of the threads, and in which any lock may be held."""
        self._refusal = why
        self._reset()


def _serve(callbacks: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    _here.callbacks = callbacks
    while callback := callbacks.get():
        callback()
        # Or an idle thread would keep its tensors.
        del callback
    callbacks.put(None)

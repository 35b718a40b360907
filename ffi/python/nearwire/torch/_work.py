"""The handles that PyTorch gets for operations."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.distributed import DistBackendError
from torch.futures import Future

from ._member import Member
from ._queue import Task

_lock = threading.Lock()


@functools.cache
def _script() -> Any:
    """DDP's built-in FP16 hook needs a future with C++'s type for a list of tensors. Only TorchScript can make one."""
    return torch.jit.CompilationUnit("""
def after(future: Future[Any], outputs: List[Tensor]):
    torch.jit.wait(future)
    return outputs

def with_type(future: Future[Any], outputs: List[Tensor]):
    return torch.jit.fork(after, future, outputs)
""")


class Work(c10d.Work):
    """What collectives and messages have in common: the result, the error and the future."""

    is_wrapped = False
    """Whether Python sees it only through a wrapper of PyTorch's."""
    _future: Future[list[Tensor]] | None = None
    _is_future_set = False

    def __init__(self, member: Member, outputs: list[Tensor]) -> None:
        c10d.Work.__init__(self)
        self._member, self._outputs = member, outputs

    def _await(self, timeout: float | None) -> None:
        """Returns once the operation has ended, well or not, and raises only if `timeout` passes first."""
        raise NotImplementedError

    def _error(self) -> Exception | None:
        raise NotImplementedError

    def _see_to_future(self) -> None:
        """Makes sure that something calls `_complete`."""
        raise NotImplementedError

    def is_completed(self) -> bool:
        raise NotImplementedError

    def wait(self, timeout: timedelta | None = None) -> bool:
        """If `timeout` passes, the operation goes on. Without one, the group's applies, and ends it."""
        self._await(timeout.total_seconds() if timeout and timeout > timedelta(0) else None)
        if self._future:
            self._set_future()
            # Another thread may be about to set it.
            with contextlib.suppress(Exception):
                self._future.wait()
        if error := self._error():
            raise error
        return True

    def exception(self) -> Exception | None:
        return self._error() if self.is_completed() else None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def synchronize(self) -> None:
        """CPU tensors have no stream."""

    def get_future(self) -> Any:
        with _lock:
            future, self._future = self._future, self._future or Future()
        if self.is_completed():
            self._set_future()
        elif not future:
            self._see_to_future()
        caller = sys._getframe().f_back
        is_for_python = caller and "get_future" in caller.f_code.co_names
        if is_for_python and not self.is_wrapped:
            return self._future
        # C++ takes an exception that Python has set for a result. Only a callback can give it an error, a RuntimeError.
        future = self._future.then(lambda done: done.value())
        if not is_for_python and self._outputs and self._outputs[0].dtype is torch.float16:
            return _script().with_type(future, self._outputs)
        return future

    def _complete(self) -> None:
        self._await(None)
        self._set_future()

    def _set_future(self) -> None:
        with _lock:
            if not self._future or self._is_future_set:
                return
            self._is_future_set = True
        if error := self._error():
            self._future.set_exception(error)  # type: ignore[arg-type]
        else:
            self._future.set_result(self._outputs)


class CollectiveWork(Work):
    """With no `delay` the caller runs it at once. Otherwise a wait starts it, or a thread that many seconds later."""

    def __init__(self, member: Member, outputs: list[Tensor], run: Callable[[], None], delay: float | None) -> None:
        Work.__init__(self, member, outputs)
        self._task = task = Task(run)
        member.queue.add(task)
        if delay is not None:
            self._due = time.monotonic() + delay
            member.queue.submit(self._complete_when_due if delay else self._complete)
            return
        member.queue.finish(task)
        if task.error:
            raise task.error

    def _complete_when_due(self) -> None:
        self._member.queue.watch(self._task, self._due - time.monotonic())
        self._complete()

    def _await(self, timeout: float | None) -> None:
        if self._task.is_done:
            return
        if timeout is None:
            self._member.queue.finish(self._task)
        elif not self._member.queue.watch(self._task, timeout):
            raise DistBackendError(
                f"{self._member.place}: the wait timed out after {timeout:g} s, and the collective goes on"
            )

    def _error(self) -> Exception | None:
        return self._task.error

    def _see_to_future(self) -> None:
        # A callback may wait for the future, as PowerSGD's do, and so keep the very thread that would set it.
        if self._member.queue.is_own_thread():
            self._complete()

    def is_completed(self) -> bool:
        return self._task.is_done

"""Operations that have been started, and that the program waits for later."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from . import _native

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class Request(Generic[T_co]):
    """An operation that goes on while the program computes. Leave its buffers alone until it is done.

    If a request is dropped, a receive that has not matched is withdrawn, and anything else goes on.
    """

    def __init__(self, core: _native.Request, convert: Callable[[Any], T_co] = lambda result: result) -> None:
        self._core, self._convert = core, convert
        self._results: list[T_co] = []

    def wait(self, timeout: float | None = None) -> T_co:
        """Gives what the blocking call would have, as often as it is asked. A time-out leaves the request running."""
        if not self._results:
            self._results.append(self._convert(self._core.wait(timeout)))
        return self._results[0]

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._core.done()

    def cancel(self) -> None:
        """Withdraws it if that is still possible. `wait` then raises an Error of the kind "cancelled"."""
        self._core.cancel()

    def __repr__(self) -> str:
        return f"<nearwire.Request: {self._core.operation}>"


def wait_any(requests: Iterable[Request[T]], timeout: float | None = None) -> Request[T]:
    """Waits until one of these requests of one endpoint is done, and gives it."""
    listed = list(requests)
    if not all(isinstance(request, Request) for request in listed):
        raise TypeError("`wait_any` takes requests, as the `start_` calls give")
    return listed[_native.wait_any([request._core for request in listed], timeout)]

"""Awaiting the futures of the native module."""

import asyncio
import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple, cast

from .. import _native
from .._process import logger

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# After this many calls in a row that have not had to wait, the loop gets a turn.
CALLS_PER_TURN = 32
# A task that gives a call up waits this many seconds for its buffers to be free.
TIME_TO_FINISH = 0.5


class Driver:
    """A loop's doorbell and the tasks that wait for it. Only the loop holds it, so it ends with that."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.doorbell, self.tickets = _native.Doorbell(), itertools.count()
        self.sleepers: dict[int, asyncio.Future[None]] = {}
        self.streak = self.yielding = 0
        loop.add_reader(self.doorbell.fileno(), self.wake)

    def wake(self) -> None:
        self.streak = 0
        for ticket in self.doorbell.take():
            if (sleeper := self.sleepers.get(ticket)) and not sleeper.done():
                sleeper.set_result(None)

    async def give_turn(self) -> None:
        """Calls that come meanwhile do the same, so that all start in their order."""
        self.streak, self.yielding = 0, self.yielding + 1
        try:
            await asyncio.sleep(0)
        finally:
            self.yielding -= 1


_drivers: weakref.WeakValueDictionary[int, Driver] = weakref.WeakValueDictionary()


async def run(call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Awaits a native call, which on an async endpoint gives a future of what its stub says."""
    loop = asyncio.get_running_loop()
    driver = _drivers.get(id(loop)) or _drivers.setdefault(id(loop), Driver(loop))
    driver.streak += 1
    if driver.streak > CALLS_PER_TURN or driver.yielding:
        await driver.give_turn()
    future, ticket = None, next(driver.tickets)
    try:
        if not isinstance(result := call(*arguments), _native.Future):
            return result
        future = result
        while (polled := future.poll(driver.doorbell, ticket)) is future:
            sleeper = driver.sleepers[ticket] = loop.create_future()
            await sleeper
        return cast(T, polled)
    except BaseException as error:
        if isinstance(error, SystemExit) and threading.current_thread().daemon:
            # The exit has closed the endpoint. Each task that raised would have the loop print a traceback.
            threading.Event().wait()
        if future:
            future.cancel()
            if isinstance(error, asyncio.CancelledError | TimeoutError):
                await _await_buffers(future)
        raise
    finally:
        driver.sleepers.pop(ticket, None)


async def _await_buffers(given_up: _native.Future) -> None:
    try:
        await until(lambda: not given_up.is_lending(), TIME_TO_FINISH)
    finally:
        # A second cancellation ends the wait too.
        if given_up.is_lending():
            logger.warning("an operation was given up while its peer stalls, and goes on. Leave its buffer unchanged")


async def in_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """For a long copy. A task that is cancelled waits for it, as it uses the caller's buffer."""
    working = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
    try:
        return await asyncio.shield(working)
    finally:
        while not working.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([working])


async def until(is_so: Callable[[], bool], timeout: float) -> bool:
    """For what is rare and brief, and rings no doorbell."""
    waited = 0.0
    while not is_so():
        if waited >= timeout:
            return False
        pause = min(0.001 + waited / 4, 0.05)
        await asyncio.sleep(pause)
        waited += pause
    return True

"""No argument, however wrong, crashes the interpreter or touches a buffer."""

import asyncio
import contextlib
import ctypes
import datetime
import inspect
import pathlib

import numpy as np
import pytest
from rig import PATIENCE

import nearwire
import nearwire.aio


class BadTensor:
    def __init__(self, capsule, device=1):
        self.__dlpack__, self.__dlpack_device__ = lambda **_: capsule, lambda: (device, 0)


class Hostile:
    def __index__(self):
        raise RuntimeError("no")

    __float__ = __iter__ = __len__ = __index__


def released():
    with memoryview(b"gone") as view:
        return view


def unfit_buffers():
    strided, frozen = np.zeros((4, 4), np.uint8), np.zeros(8)
    frozen.flags.writeable = False
    pointers = [np.array([None] * 4), np.zeros(2, [("a", "O")]), (ctypes.c_char_p * 2)(), (ctypes.c_wchar_p * 2)()]
    pointers += [ctypes.py_object(1), ctypes.pointer(ctypes.c_int()), np.array(["a"], np.dtypes.StringDType())]
    tensors = [BadTensor(None), BadTensor(datetime.datetime_CAPI), BadTensor(frozen.__dlpack__(max_version=(1, 0)))]
    tensors += [BadTensor(strided.T.__dlpack__()), BadTensor(strided.__dlpack__(), device=2)]
    return [b"constant", frozen, strided.T, strided[::2], strided[0, ::-1], released(), "text", 7, *pointers, *tensors]


WRONG = [None, -1, 2**64, 2**63 - 1, 1.5, float("nan"), "", "\ud800\0", b"\xff", [[]], {}, object(), Hostile(), int]


def test_an_unfit_buffer_takes_no_message(alone):
    endpoint, me = alone
    endpoint.send(me, b"\xff" * 8)
    for buffer in unfit_buffers():
        with pytest.raises((TypeError, ValueError)):
            endpoint.recv_into(buffer, timeout=0)
    data, _ = endpoint.recv(timeout=PATIENCE)
    with pytest.raises(ValueError):
        data.array(object)
    assert data == b"\xff" * 8


def calls_with_one_wrong_argument(owner, **right):
    """Each public method of `owner`, with each wrong value for each of its arguments."""
    for name, method in sorted(inspect.getmembers(owner, inspect.isroutine), key=lambda it: it[0] == "disconnect"):
        if name.startswith("_") or name == "close":
            continue
        parameters = inspect.signature(method).parameters
        usual = {key: right[key] for key, it in parameters.items() if it.default is it.empty or key == "timeout"}
        for key in parameters:
            for wrong in WRONG + (unfit_buffers() if key in ("data", "buffer", "input", "operands") else []):
                # Those would wait for ever, or write to this list's own values.
                if key != "timeout" or not (wrong is None or (isinstance(wrong, int | float) and wrong > 0)):
                    yield lambda method=method, arguments=usual | {key: wrong}: method(**arguments)


def owners(endpoint, me, region, remote):
    right = {"peer": me, "peers": [me], "data": bytearray(8), "buffer": bytearray(8), "operands": bytearray(8)}
    right |= {"timeout": 0, "value": 1, "method": 1, "nbytes": 8, "content": 8, "key": region.key, "op": "add"}
    right |= {"address": endpoint.address, "expected": 0, "new": 1, "color": 0}
    for owner in (remote, region, region.buffer, endpoint.group([me]), endpoint):
        yield from calls_with_one_wrong_argument(owner, **right)


# A panic in the native module is none of these.
REFUSALS = (TypeError, ValueError, OverflowError, BufferError, RuntimeError, KeyError, nearwire.Error)


def test_every_call_survives_every_wrong_argument(alone):
    endpoint, me = alone
    region = endpoint.create_region(8)
    calls = list(owners(endpoint, me, region, endpoint.open_region(me, region.key)))
    for call in calls:
        with contextlib.suppress(*REFUSALS):
            call()
    assert len(calls) > 2000
    endpoint.send(endpoint.connect(endpoint.address), b"alive", 77)
    assert endpoint.recv(tag=77, timeout=PATIENCE)[0] == b"alive"


def test_every_async_call_survives_every_wrong_argument():
    async def main():
        async with nearwire.aio.Endpoint() as endpoint:
            me, region = await endpoint.connect(endpoint.address), await endpoint.create_region(8)
            for call in owners(endpoint, me, region, await endpoint.open_region(me, region.key)):
                with contextlib.suppress(*REFUSALS):
                    if inspect.isawaitable(result := call()):
                        await result
            await endpoint.send(await endpoint.connect(endpoint.address), b"alive", 77)
            assert (await endpoint.recv(tag=77, timeout=PATIENCE))[0] == b"alive"

    asyncio.run(main())


def test_mistakes_are_named(alone):
    endpoint, me = alone
    with nearwire.Endpoint() as other:
        for call, error, words in [
            (lambda: endpoint.send(0, b""), TypeError, "job.peers"),
            (lambda: endpoint.send(me, "text"), TypeError, "buffer protocol"),
            (lambda: endpoint.send(me, np.array([{}])), TypeError, "send_object"),
            (lambda: endpoint.send(me, np.ones((2, 2)).T), ValueError, "ascontiguousarray"),
            (lambda: endpoint.send(me, b"", -1), ValueError, "tag must fit"),
            (lambda: endpoint.recv(timeout=-1), ValueError, "None to wait"),
            (lambda: other.send(me, b""), ValueError, "another endpoint"),
            (lambda: endpoint.connect("nw-abc"), ValueError, "cut short"),
            (lambda: nearwire.Endpoint(interface="lo"), ValueError, "INTERFACES"),
            (lambda: nearwire.Endpoint(budget="lots"), ValueError, "BUDGET"),
            (lambda: nearwire.Endpoint(routes=[]), ValueError, "routes"),
            (lambda: nearwire.Endpoint(port=endpoint.address.port), OSError, "port"),
        ]:
            with pytest.raises(error, match=words):
                call()


@pytest.mark.parametrize(
    "settings",
    [
        {"routes": ["tcp"], "recv_limit": 1024, "checksum": True, "timeout": 30, "name": None},
        {"routes": " TCP ", "recv_limit": "1 KiB", "checksum": "on", "timeout": datetime.timedelta(minutes=1)},
        {"routes": {"tcp"}, "recv_limit": np.int64(1024), "timeout": 1e2, "shm_dir": pathlib.Path("/dev/shm")},
        {"routes": ("tcp",), "recv_limit": 1024.0, "port": range(20_000, 30_000)},
    ],
)
def test_settings_override_the_environment_in_any_natural_form(settings, monkeypatch):
    monkeypatch.setenv("NEARWIRE_ROUTES", "shm")
    with nearwire.Endpoint(**settings) as a, nearwire.Endpoint(routes="shm,tcp") as b:
        b.send(peer := b.connect(a.address), bytes(1025), timeout=PATIENCE)
        with pytest.raises(nearwire.Error) as caught:
            a.recv(timeout=PATIENCE)
        assert (peer.route.transport, caught.value.kind) == ("tcp", "too_large") and peer.route.refusals

import pickle
import struct

import numpy as np
import pytest
from rig import MIB, PATIENCE, pattern

import nearwire

UNPICKLED = []


def note_unpickling():
    UNPICKLED.append(True)
    raise LookupError("no such class here")


class Trap:
    def __reduce__(self):
        return note_unpickling, ()


def test_arrays_arrive_whole_in_order_private_and_writable(pair):
    a, b, to_b, _ = pair
    frozen = np.frombuffer(pattern(5001).tobytes(), np.uint8)
    kinds = [np.arange(3), np.ones((300, 200), order="F"), np.arange(9000)[::3], frozen, frozen[:3], np.ones(0)]
    kinds += [np.full((), 2.5), np.ones(900, ">i4"), np.ones(900, "M8[s]"), np.array([{}]), np.ones(900, "?")]
    kinds += [frozen[:5000].reshape(50, 100).T, frozen[:5000].view([("a", "i4")]), frozen[::2]]
    values = [[*kinds, pattern(length)] for length in (3 * MIB, 1, 70_001)] + [[pattern(2001)] * 2, [frozen] * 2]
    values += [[pattern(1025, seed) for seed in range(3000)]]
    sends = [a.start_send_object(to_b, value) for value in values]
    for value in values:
        got = b.recv_object(timeout=PATIENCE)
        for mine, theirs in zip(got, value, strict=True):
            assert np.array_equal(mine, theirs) and mine.dtype == theirs.dtype
            assert mine.flags.writeable and mine.flags.aligned and not np.shares_memory(mine, theirs)
    assert [send.wait(PATIENCE) for send in sends] == [None] * len(values)


def test_a_long_array_is_not_copied_into_the_pickle_or_out_of_the_message(alone):
    (endpoint, me), weights = alone, np.arange(100_000)
    assert any(np.shares_memory(np.frombuffer(it, np.uint8), weights) for it in nearwire._objects.dump_parts([weights]))
    receiving = endpoint.start_recv()
    endpoint.send_object(me, {"weights": weights, "step": 3}, timeout=PATIENCE)
    data, _ = receiving.wait(PATIENCE)
    value = data.load()
    assert value["step"] == 3 and np.shares_memory(value["weights"], data.array())


def test_an_object_outlives_its_endpoint_and_later_messages(pair):
    a, b, to_b, _ = pair
    kept = []
    for seed in range(6):
        receiving = b.start_recv_object()
        a.send_object(to_b, pattern(MIB, seed), timeout=PATIENCE)
        kept += [(seed, receiving.wait(PATIENCE))][: seed % 2]
    b.close()
    assert all((got == pattern(MIB, seed)).all() for seed, got in kept)


def test_an_object_that_is_lent_becomes_private(alone):
    with nearwire.Endpoint() as other:
        message = nearwire._objects.dumps(np.zeros(9000))
        memoryview(buffer := other.take_buffer(len(message)))[:] = message
        other.send_buffer([other.connect(alone[0].address)] * 2, buffer, timeout=PATIENCE)
        lent, _ = alone[0].recv_buffer(timeout=PATIENCE)
        for got in (lent.load(), alone[0].recv_object(timeout=PATIENCE)):
            got += 1
        assert lent.in_place and buffer == message


def test_the_recorded_format_loads(alone):
    endpoint, me = alone
    message = b"\x93NWOBJ\x00\x01" + struct.pack("<3Q", 4, 1, 2) + b"\x80\x05\x97." + bytes(28) + b"hi"
    endpoint.send(me, message)
    assert endpoint.recv_object(timeout=PATIENCE) == b"hi"


def test_a_message_that_is_no_object_is_not_unpickled_and_not_lost(alone):
    (endpoint, me), whole = alone, nearwire._objects.dumps([Trap(), np.ones(500)])
    huge_count = whole[:16] + struct.pack("<Q", 2**61) + whole[24:]
    for message in (b"", pickle.dumps(Trap()), whole[:-1], whole + b"x", whole[:30], huge_count):
        endpoint.send(me, message)
        with pytest.raises(nearwire.InvalidInput, match="no object") as caught:
            endpoint.recv_object(timeout=PATIENCE)
        assert caught.value.data == message and not UNPICKLED
    endpoint.send(me, whole)
    with pytest.raises(LookupError) as caught:
        endpoint.recv_object(timeout=PATIENCE)
    assert caught.value.data == whole and UNPICKLED.pop()


def test_what_cannot_be_pickled_or_is_too_long_fails_alone():
    with nearwire.Endpoint() as a, nearwire.Endpoint(recv_limit="1M") as b:
        to_b = a.connect(b.address)
        with pytest.raises(TypeError, match="pickle"):
            a.send_object(to_b, [np.ones(9000), (x for x in ())])
        long = a.start_send_object(to_b, np.ones(MIB))
        a.send_object(to_b, "next")
        with pytest.raises(nearwire.Error, match="RECV_LIMIT"):
            b.recv_object(timeout=PATIENCE)
        assert b.recv_object(timeout=PATIENCE) == "next"
        with pytest.raises(nearwire.Error):
            long.wait(PATIENCE)

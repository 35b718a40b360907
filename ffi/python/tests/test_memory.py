"""Regions and shared buffers."""

import gc

import numpy as np
import pytest
from rig import MIB, PATIENCE, eventually, pattern

import nearwire


def test_accesses_reach_a_region_while_its_owner_makes_no_call(pair, route):
    a, b, _, to_a = pair
    region = a.create_region(np.int64(6 * MIB))
    remote = b.open_region(to_a, region.key, timeout=PATIENCE)
    assert (remote.route, remote.nbytes, remote.peer) == ("mapped" if route == "shm" else "messages", 6 * MIB, to_a)
    remote.put(pattern(5 * MIB), 64, timeout=PATIENCE)
    remote.get(room := np.empty(5 * MIB, np.uint8), 64, timeout=PATIENCE)
    assert (room == pattern(5 * MIB)).all() and (region.array(shape=5 * MIB, offset=64) == room).all()
    assert [remote.fetch_atomic("add", -2), remote.compare_swap(-2, 7), remote.fetch_atomic("load")] == [0, -2, 7]
    remote.atomic("add", np.float32([1.5, 2.5]), 8)
    assert remote.fetch_atomic("max", 9, 12, dtype=np.float32) == 2.5
    assert region.array(np.float32, 2, offset=8).tolist() == [1.5, 9]
    with pytest.raises(PermissionError):
        remote.put(b"xx", 6 * MIB - 1, timeout=PATIENCE)
    if route == "tcp":
        with pytest.raises(ValueError, match="not mapped"):
            remote.array()


@pytest.mark.parametrize("access", ["read-write", "read-only", "frozen"])
def test_arrays_are_writable_only_where_the_memory_is(access):
    with nearwire.Endpoint() as a, nearwire.Endpoint() as b:
        region = a.create_region(np.arange(10), access)
        mapped = b.open_region(b.connect(a.address), region.key, timeout=PATIENCE).array(np.int64, (2, 5))
        assert mapped[1, 4] == 9
        for array, is_writable in ((mapped, access == "read-write"), (region.array(), access != "frozen")):
            if is_writable:
                array[0] = 1
            else:
                with pytest.raises(ValueError):
                    array.flags.writeable = True


def test_an_array_keeps_its_region_open_and_its_memory_after_that():
    with nearwire.Endpoint() as a, nearwire.Endpoint() as b:
        region, to_a = a.create_region(pattern(MIB)), b.connect(a.address)
        key, own = region.key, region.array()
        del region
        gc.collect()
        mapped = b.open_region(to_a, key, timeout=PATIENCE).array()
        with a.create_region(b"soon closed") as region:
            closed = region.array()
        with pytest.raises(nearwire.Denied):
            b.open_region(to_a, region.key, timeout=PATIENCE)
    del a, b, region
    gc.collect()
    assert (own == pattern(MIB)).all() and closed.tobytes() == b"soon closed"
    del own
    assert (mapped == pattern(MIB)).all()


def test_a_shared_buffer_is_read_in_place_and_frozen_by_its_send(pair, route):
    a, b, to_b, _ = pair
    buffer = a.take_buffer(40_000)
    (batch := buffer.array(np.float32))[:] = 0.5
    a.send_buffer([to_b, to_b], buffer, 7, timeout=PATIENCE)
    assert buffer.readonly and not batch.flags.writeable and memoryview(buffer).readonly
    got, status = b.recv_buffer(timeout=PATIENCE)
    assert (got.in_place, got.readonly, status.tag) == (route == "shm", True, 7) and (
        got.array(np.float32) == 0.5
    ).all()
    b.recv(timeout=PATIENCE)[0].array()[:] = 0
    assert (batch == 0.5).all()
    with pytest.raises(TypeError, match="take_buffer"):
        a.send_buffer(to_b, a.create_region(8).buffer)


def test_a_readers_array_holds_the_buffer_until_it_goes():
    with nearwire.Endpoint(pool_limit="1M") as a, nearwire.Endpoint(name="reader") as b:
        buffer = a.take_buffer(MIB)
        buffer.array()[:] = 7
        a.send_buffer(a.connect(b.address), buffer, timeout=PATIENCE)
        view = b.recv_buffer(timeout=PATIENCE)[0].array()[5:]
        del buffer
        with pytest.raises(TimeoutError, match="reader"):
            a.take_buffer(MIB, timeout=0.05)
        assert (view == 7).all()
        del view
        assert len(a.take_buffer(MIB, timeout=PATIENCE)) == MIB


def test_a_shared_buffer_outlives_its_killed_sender(children):
    with nearwire.Endpoint() as endpoint:
        code = "it = endpoint.take_buffer(MIB); memoryview(it)[-1] = 9; endpoint.send_buffer(peer, it); input()"
        child, peer = children.peer_of(endpoint, code)
        buffer, _ = endpoint.recv_buffer(timeout=PATIENCE)
        child.kill()
        eventually(lambda: peer.ending)
    assert buffer.in_place and buffer.array()[-1] == 9

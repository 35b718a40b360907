import array
import contextlib
import ctypes
import mmap
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rig import MIB, PATIENCE, eventually, pattern, reserve_port

import nearwire


class OnlyDLPack:
    def __init__(self, array, is_versioned=True):
        self.array, self.is_versioned = array, is_versioned

    def __dlpack__(self, **options):
        if options and not self.is_versioned:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("length", [0, 8, 5000, 65537, 3 * MIB])
def test_a_message_arrives_whole_with_or_without_a_size(pair, length):
    a, b, to_b, to_a = pair
    sent, room = pattern(length), np.zeros(length + 1, np.uint8)
    sends = [a.start_send(to_b, sent, tag) for tag in (1, 2)]
    status = b.recv_into(room, to_a, tag=1, timeout=PATIENCE)
    assert (status.source, status.tag, status.nbytes) == (to_a, 1, length)
    assert (room[:-1] == sent).all() and room[-1] == 0
    data, status = b.recv(timeout=PATIENCE)
    assert data == sent and bytes(data) == sent.tobytes() and not data.readonly and status.tag == 2
    assert [send.wait(PATIENCE) for send in sends] == [None, None]
    assert to_b.counters["bytes_sent"] == to_a.counters["bytes_received"] == 2 * length


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(16),
        lambda: memoryview(bytearray(32))[8:24],
        lambda: array.array("d", [0, 0]),
        lambda: (ctypes.c_int * 4)(),
        lambda: mmap.mmap(-1, 16),
        lambda: np.zeros((2, 2), np.float32),
        lambda: np.zeros((), np.complex128),
        lambda: np.zeros(2, [("Oz", "i4"), ("x", "f4")]),
        lambda: OnlyDLPack(np.zeros(5, np.int32)[1:]),
        lambda: OnlyDLPack(np.zeros((2, 1, 4), np.int16), is_versioned=False),
    ],
)
def test_every_kind_of_buffer_is_filled_and_sent_in_place(alone, make):
    (endpoint, me), buffer = alone, make()
    endpoint.send(me, b"0123456789abcdef")
    endpoint.recv_into(buffer, timeout=PATIENCE)
    endpoint.send(me, buffer)
    data, _ = endpoint.recv(timeout=PATIENCE)
    assert data == b"0123456789abcdef" == pickle.loads(pickle.dumps(data))
    assert (data[0], data[-2:], data.nbytes) == (48, b"ef", 16)


def test_tensors_are_filled_sent_and_reduced_in_place(alone, torch):
    endpoint, me = alone
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64):
        sent, room = torch.arange(12).reshape(3, 4).to(dtype), torch.zeros(4, 4, dtype=dtype)
        endpoint.send(me, sent)
        endpoint.recv_into(room[1:], timeout=PATIENCE)
        assert torch.equal(room[1:], sent) and not room[0].any()
    result = torch.zeros(3, dtype=torch.bfloat16)
    endpoint.group([me]).allreduce(result, input=torch.full((3,), 1.5, dtype=torch.bfloat16))
    assert result.tolist() == [1.5] * 3
    for wrong in (torch.ones(3, 3).t(), torch.ones(1).expand(3), torch.ones(3, device="meta")):
        with pytest.raises((ValueError, BufferError, TypeError)):
            endpoint.recv_into(wrong, timeout=0)
    with pytest.raises(ValueError, match="resolve_neg"):
        endpoint.send(me, torch.tensor([1 + 2j]).conj().imag)
    with pytest.raises((BufferError, RuntimeError), match="detach"):  # PyTorch 2.8 raises the second.
        endpoint.send(me, torch.ones(3, requires_grad=True))


def test_a_list_goes_as_one_message(pair):
    a, b, to_b, _ = pair
    a.send(to_b, [b"ab", b"", np.uint8([99])])
    long = a.start_send(to_b, (pattern(MIB), b"end"))
    assert b.recv(timeout=PATIENCE)[0] == b"abc"
    assert b.recv(timeout=PATIENCE)[0] == pattern(MIB).tobytes() + b"end"
    long.wait(PATIENCE)


def test_tags_have_spaces_data_and_masks(alone):
    endpoint, me = alone
    endpoint.send(me, b"", nearwire.Tag(0x1234, space=9, data=2**64 - 1))
    for other in (
        0x1234,
        nearwire.Filter(space=8),
        nearwire.Filter(0x1200, mask=0xFF00),
        nearwire.Filter(0x1300, mask=0xFF00, space=9),
    ):
        assert endpoint.try_probe(tag=other) is None
    for wanted in (
        None,
        nearwire.Tag(0x1234, space=9),
        nearwire.Filter(0x1200, mask=0xFF00, space=9),
        nearwire.Filter(0x1234, space_mask=0),
        nearwire.Filter(space=9),
        nearwire.Filter(),
    ):
        status = endpoint.probe(me, wanted, timeout=PATIENCE)
        assert (status.tag, status.space, status.data) == (0x1234, 9, 2**64 - 1)
    assert (endpoint.counters["messages_held"], endpoint.discard(), endpoint.try_probe()) == (1, 1, None)


def test_a_short_buffer_and_a_deadline_explain_themselves(pair):
    a, b, to_b, to_a = pair
    a.send(to_b, b"hello")
    room = bytearray(b"........")
    with pytest.raises(nearwire.Truncated) as caught:
        b.recv_into(memoryview(room)[:2], timeout=PATIENCE)
    assert (room, caught.value.status.nbytes, caught.value.peer) == (b"he......", 5, to_a)
    with pytest.raises(TimeoutError, match="tag 0x7") as caught:
        b.recv(to_a, 7, timeout=0.01)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.kind) == (nearwire.Timeout, str(caught.value), "timed_out")
    with pytest.raises(TimeoutError):
        a.send_sync(to_b, b"unwanted", timeout=0.01)
    assert b.try_probe() is None


def test_a_claimed_message_is_hidden_until_it_is_received_or_refused(pair):
    a, b, to_b, _ = pair
    sends = [a.start_send(to_b, pattern(2 * MIB, seed)) for seed in range(4)]
    first, second, third, fourth = (b.claim(timeout=PATIENCE) for _ in sends)
    assert b.try_probe() is None
    with pytest.raises(ValueError, match="room for 1"):
        second.recv_into(bytearray(1))
    second.recv_into(room := bytearray(second.status.nbytes))
    assert first.recv() == pattern(2 * MIB, 0) and room == pattern(2 * MIB, 1).tobytes()
    with pytest.raises(ValueError, match="already"):
        first.recv()
    third.decline()
    del fourth
    for send in sends[2:]:
        with pytest.raises(nearwire.Error) as caught:
            send.wait(PATIENCE)
        assert caught.value.kind == "declined"


def test_requests_can_be_waited_for_cancelled_and_dropped(pair):
    a, b, to_b, _ = pair
    room = bytearray(2)
    never, soon = b.start_recv(tag=1), b.start_recv_into(room, tag=2)
    with pytest.raises(BufferError):
        room.clear()
    with pytest.raises(TimeoutError):
        nearwire.wait_any([never, soon], timeout=0.01)
    a.send(to_b, b"hi", 2)
    assert nearwire.wait_any([never, soon], PATIENCE) is soon and soon.done() and not never.done()
    assert soon.wait() is soon.wait() and room == b"hi"
    room.clear()
    never.cancel()
    with pytest.raises(nearwire.Error) as caught:
        never.wait(PATIENCE)
    assert caught.value.kind == "cancelled"

    b.start_recv(tag=3)
    a.start_send(to_b, pattern(3 * MIB), 3)
    assert b.recv(tag=3, timeout=PATIENCE)[0] == pattern(3 * MIB)
    eventually(lambda: a.counters["operations"] == b.counters["operations"] == 0)


def test_a_failed_request_keeps_no_frame_alive(alone):
    def fail():
        array, request = np.ones(1), alone[0].start_recv()
        request.cancel()
        for _ in range(2):
            with contextlib.suppress(nearwire.Error):
                request.wait(PATIENCE)
        return weakref.ref(array)

    assert fail()() is None


def test_many_threads_wait_for_one_request(alone):
    endpoint, me = alone
    with ThreadPoolExecutor(4) as threads:
        for tag in range(50):
            request = endpoint.start_recv(tag=tag)
            waits = [threads.submit(request.wait, PATIENCE) for _ in range(4)]
            endpoint.send(me, b"once", tag)
            assert len({id(wait.result()) for wait in waits}) == 1


def test_any_thread_may_call(pair):
    a, b, to_b, to_a = pair

    def talk(tag):
        for step in range(50):
            a.send(to_b, pattern(step * 3000, tag), tag, timeout=PATIENCE)
            assert a.recv(to_b, tag, timeout=PATIENCE)[0] == pattern(step * 3000, tag)

    def echo(tag):
        for _ in range(50):
            b.send(to_a, b.recv(to_a, tag, timeout=PATIENCE)[0], tag, timeout=PATIENCE)

    with ThreadPoolExecutor(16) as threads:
        for done in [threads.submit(role, tag) for tag in range(8) for role in (talk, echo)]:
            done.result()


def test_messages_move_while_python_computes(children, route):
    with nearwire.Endpoint() as endpoint:
        code = """
            room = bytearray(8 * MIB)
            request = endpoint.start_recv_into(room)
            sys.setswitchinterval(1000)
            while not room[-1]: pass
            """
        child, peer = children.peer_of(endpoint, code, route)
        endpoint.send(peer, b"\1" * (8 * MIB), timeout=PATIENCE)
        child.finish()


def test_closing_ends_other_threads_waits_and_later_calls(alone):
    (endpoint, me), errors = alone, []

    def wait():
        try:
            endpoint.recv(timeout=PATIENCE)
        except nearwire.Error as error:
            errors.append(type(error))

    (thread := threading.Thread(target=wait)).start()
    request = endpoint.start_recv()
    eventually(lambda: endpoint.counters["operations"] == 2)
    endpoint.close()
    endpoint.close()
    thread.join(PATIENCE)
    assert errors == [nearwire.EndpointClosed] and endpoint.closed
    for call in (request.wait, lambda: endpoint.send(me, b"")):
        with pytest.raises(nearwire.EndpointClosed):
            call()


def test_a_peer_is_found_by_any_form_of_its_address_or_by_host_and_port():
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        with nearwire.Endpoint(port=port, key="open sesame", name="cave") as server:
            with nearwire.Endpoint(key=b"open sesame") as client:
                address, peer = server.address, client.connect(f"127.0.0.1:{port}", timeout=PATIENCE)
                forms = (address, f" '{address}'\r\n", bytes(address), pickle.loads(pickle.dumps(address)))
                assert {client.connect(form) for form in forms} == {peer} and peer.name == "cave"
                assert str(address)[3:] not in repr(address) + repr(server) and address.port == port
            with nearwire.Endpoint(key="open barley") as thief, pytest.raises(ConnectionError) as caught:
                thief.connect(f"127.0.0.1:{port}", timeout=PATIENCE)
            assert caught.value.kind == "refused" and len(server.peers) == 1

"""A million messages and ten thousand endpoints leave nothing behind."""

import pytest

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

MEASURE = """
import ctypes, gc
class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]
(mallinfo := ctypes.CDLL(None).mallinfo2).restype = Heap

def measure(*watched):
    gc.collect()
    heap, count = mallinfo(), lambda folder: len(os.listdir(f"/proc/self/{folder}"))
    exact = threading.active_count(), [sys.getrefcount(it) for it in watched]
    settling = count("task"), count("fd")
    with open("/proc/self/maps") as maps:
        return exact, settling, heap.used + heap.mapped, sys.getallocatedblocks(), len(maps.readlines())

def check(work, rounds, *watched):
    "A leak of a byte or an object for each message, or of a few for each endpoint, is over these bounds."
    work(rounds // 20)
    exact, (threads, descriptors), heap, objects, mappings = measure(*watched)
    work(rounds)
    after = measure(*watched)
    assert after[0] == exact and after[2] - heap < 300_000, (exact, heap, after)
    assert after[3] - objects < 500 and after[4] - mappings < 50, (objects, mappings, after)
    # A thread that has been joined may still be listed for a moment, and one that
    # has just rung a loop's doorbell holds that open until it runs again.
    deadline = time.monotonic() + 60
    while (left := measure()[1])[0] > threads or left[1] > descriptors:
        assert time.monotonic() < deadline, (threads, descriptors, left)
    say("checked")
"""

MESSAGES = """
a, b = nearwire.Endpoint(), nearwire.Endpoint()
peer, data, room = a.connect(b.address), bytes(100), bytearray(100)
def work(rounds):
    for step in range(rounds):
        a.send(peer, data, 1)
        b.recv_into(room, tag=1)
        if step % 100 == 0:
            a.send_object(peer, [data]), b.recv_object()
            a.start_send(peer, room), b.start_recv().wait()
            a.send_buffer(peer, a.take_buffer(8)), b.recv_buffer()
            asking = a.start_call(peer, 1, room)
            b.next_call().reply(data), asking.wait()
            for fail in (lambda: b.recv_into(room, timeout=0), lambda: a.send(peer, data, -1)):
                try: fail()
                except nearwire.Error: pass
check(work, 1_000_000, a, b, peer, data, room)
assert peer.route.transport == "shm" and peer.counters["messages_sent"] > 1_000_000
"""

TASKS = """
a, b, data, room = nearwire.aio.Endpoint(), nearwire.aio.Endpoint(), bytes(100), bytearray(100)
async def talk(rounds):
    peer = await a.connect(b.address)
    for _ in range(rounds):
        given_up, receiving = (asyncio.create_task(b.recv_into(room, tag=tag)) for tag in (2, 1))
        await asyncio.sleep(0)
        await a.send(peer, data, 1), await receiving
        given_up.cancel()
check(lambda rounds: asyncio.run(talk(rounds)), 10_000, a, b, data, room)
"""

ENDPOINTS = """
def work(rounds):
    for step in range(rounds // 2):
        a, b = nearwire.Endpoint(), (nearwire.aio.Endpoint if step % 10 == 0 else nearwire.Endpoint)()
        if step % 5 == 0:
            a.send_object(a.connect(b.address), step)
        # The other is closed as garbage.
        a.close()
        del b
    nearwire.Endpoint().close()
    deadline = time.monotonic() + 60
    while threading.active_count() > 1:
        assert time.monotonic() < deadline
check(work, 10_000, nearwire.Endpoint)
"""


@pytest.mark.parametrize("work", [MESSAGES, TASKS, ENDPOINTS], ids=["messages", "tasks", "endpoints"])
def test_nothing_is_left(children, work):
    child = children.python(MEASURE + work)
    assert child.communicate(timeout=800) == (b"checked\n", b"")

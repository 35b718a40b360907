import asyncio
import contextlib
import functools
import inspect
import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from rig import MIB, PATIENCE, eventually, pattern

import nearwire
from nearwire import aio


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), PATIENCE))

    return run


@contextlib.asynccontextmanager
async def two(route):
    async with aio.Endpoint(routes=route) as a, aio.Endpoint(routes=route) as b:
        to_b, to_a = await a.connect(b.address), await b.connect(a.address)
        assert (await a.establish(to_b)).transport == route
        yield a, b, to_b, to_a


async def cut_short(call, turns):
    """Cancels the call after so many turns of the loop, unless it has ended. Gives its result in a list."""
    task = asyncio.ensure_future(call)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    return [] if task.cancelled() else [task.result()]


@pytest.mark.parametrize("name", aio.__all__)
def test_it_has_the_same_calls(name):
    def calls(kind):
        members = inspect.getmembers(kind, lambda member: inspect.isroutine(member) or isinstance(member, property))
        return {
            name: callable(member) and list(inspect.signature(member).parameters.values())
            for name, member in members
            if not name.startswith(("_", "start"))
        }

    assert calls(getattr(aio, name)) == calls(getattr(nearwire, name)) != {}


@in_a_loop
async def test_messages_calls_buffers_and_regions_work(route):
    async with two(route) as (a, b, to_b, to_a):
        for length in (0, 70_000, 5 * MIB):
            sent, room = pattern(length), np.zeros(6 * MIB, np.uint8)
            sends = asyncio.gather(a.send(to_b, sent, 1), a.send_object(to_b, [sent], 1), a.send_sync(to_b, sent, 1))
            assert (await b.probe()).nbytes == (await b.recv_into(room, to_a, 1)).nbytes == length
            assert (room[:length] == sent).all() and not room[length:].any()
            assert ((await b.recv_object())[0] == sent).all() and await (await b.claim()).recv() == sent
            await sends

        asking = asyncio.create_task(a.call_object(to_b, 3, "ping"))
        while not isinstance(call := await b.wait_next(), nearwire.IncomingCall):
            pass
        call.reply_object(call.payload.load() + " pong")
        assert await asking == "ping pong"

        (buffer := await a.take_buffer(100)).array()[:] = 7
        await a.send_buffer(to_b, buffer)
        assert (await b.recv_buffer())[0].in_place == (route == "shm")

        async with await a.create_region(10 * MIB) as region:
            remote = await b.open_region(to_a, region.key)
            with pytest.raises(nearwire.Denied):
                await remote.put(pattern(10 * MIB), 1)
            assert not region.array().any()
            await remote.put(pattern(9 * MIB), 8)
            await remote.get(room := bytearray(9 * MIB), 8)
            assert room == pattern(9 * MIB).tobytes() and await remote.fetch_atomic("add", 1) == 0

        with pytest.raises(nearwire.Timeout):
            await b.recv(timeout=0.01)
        sending = asyncio.create_task(a.send(to_b, pattern(3 * MIB)))
        with pytest.raises(nearwire.Truncated):
            await b.recv_into(bytearray(2 * MIB))
        await sending


@pytest.mark.parametrize("way", ["recv", "recv_into", "recv_object"])
@in_a_loop
async def test_cancelled_receives_lose_and_reorder_nothing(route, way):
    dice, room, cancelled = random.Random(1), np.empty(5 * MIB, np.uint8), 0
    messages = [pattern(dice.choice([5, 30_000, 300_000, 4 * MIB]), seed) for seed in range(40)]
    async with two(route) as (a, b, to_b, _):

        async def receive():
            if way == "recv_into":
                return room[: (await b.recv_into(room)).nbytes]
            return await b.recv_object() if way == "recv_object" else (await b.recv())[0].array()

        sends = asyncio.gather(*((a.send_object if way == "recv_object" else a.send)(to_b, it) for it in messages))
        for message in messages:
            while not (got := await cut_short(receive(), dice.randrange(16))):
                cancelled += 1
            assert np.array_equal(got[0], message)
        await sends
        assert cancelled and b.try_probe() is None


@in_a_loop
async def test_receives_from_a_peer_get_its_messages_in_their_order(route):
    async with two(route) as (a, b, to_b, to_a):
        messages, room = [pattern(length) for length in (4 * MIB, 2, 2 * MIB, 3, 70_000) * 6], bytearray(4 * MIB)
        receiving = asyncio.gather(b.recv_into(room, to_a), *(b.recv(to_a) for _ in messages[1:]))
        await asyncio.gather(*(a.send(to_b, message) for message in messages))
        assert [room, *(data for data, _ in (await receiving)[1:])] == [bytes(message) for message in messages]


@in_a_loop
async def test_receives_from_any_peer_write_only_their_own_message(route):
    async with two(route) as (a, b, to_b, _):
        messages, rooms = {n: pattern(n, n) for n in (4 * MIB, 2, 2 * MIB)}, np.zeros((3, 8 * MIB), np.uint8)
        receiving = asyncio.gather(*map(b.recv_into, rooms))
        await asyncio.gather(*(a.send(to_b, message) for message in messages.values()))
        for status, room in zip(await receiving, rooms, strict=True):
            assert (room[: status.nbytes] == messages.pop(status.nbytes)).all() and not room[status.nbytes :].any()


@in_a_loop
async def test_a_deadline_does_not_cut_the_copy_of_a_message_that_has_come():
    async with two("shm") as (a, b, to_b, _):
        await a.send_buffer(to_b, await a.take_buffer(64 * MIB))
        await b.probe()
        assert (await b.recv_into(bytearray(64 * MIB), timeout=0)).nbytes == 64 * MIB


@in_a_loop
async def test_a_cancelled_copy_of_a_claimed_message_has_ended_with_its_task():
    async with two("shm") as (a, b, to_b, _):
        sending, room = asyncio.create_task(a.send(to_b, b"\1" * 64 * MIB)), np.zeros(64 * MIB, np.uint8)
        await (message := await b.claim()).recv()
        await cut_short(message.recv_into(room), 10)
        assert room[-1] == room[32 * MIB] == 1
        await sending


@in_a_loop
async def test_a_cancelled_send_arrives_whole_or_not_at_all_and_frees_its_buffer(route, caplog):
    async with two(route) as (a, b, to_b, _):

        async def receive():
            return [got async for got in messages()]

        async def messages():
            while len(data := (await b.recv())[0]):
                assert (data.array() == data.array()[0]).all()
                yield data.array()[0]

        receiving, buffer, completed = asyncio.create_task(receive()), np.empty(2 * MIB, np.uint8), set()
        for step in range(1, 60):
            buffer[:] = step
            completed |= {step for _ in await cut_short(a.send(to_b, buffer), step % 20 * 5)}
            # Only on a machine that has stalled for half a second.
            buffer = buffer.copy() if "goes on" in caplog.text else buffer
        await a.send(to_b, b"")
        arrived = await receiving
        assert arrived == sorted(set(arrived)) and completed <= set(arrived) and len(completed) < 59


@in_a_loop
async def test_a_stopped_peer_delays_no_cancellation_and_keeps_its_link(children, route, caplog):
    async with aio.Endpoint() as endpoint:
        child, peer = children.peer_of(endpoint, "say(len(endpoint.recv(tag=2)[0]))", route)
        child.stop()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(endpoint.send(peer, bytearray(4 * MIB), 1), 0.05)
        assert "Leave its buffer unchanged" in caplog.text
        child.go_on()
        await endpoint.send(peer, b"abc", 2)
        assert child.hear() == "3"


@in_a_loop
async def test_a_send_that_is_cancelled_twice_still_warns_of_its_buffer(children, caplog):
    async with aio.Endpoint() as endpoint:
        child, peer = children.peer_of(endpoint, "endpoint.recv(tag=2)")
        child.stop()
        sending = asyncio.create_task(endpoint.send(peer, bytearray(4 * MIB), 1))
        while not sending.done():
            await asyncio.sleep(0.01)
            sending.cancel()
        assert sending.cancelled() and "Leave its buffer unchanged" in caplog.text
        child.go_on()
        await endpoint.send(peer, b"", 2)


@in_a_loop
async def test_cancelled_waits_lose_no_call_event_or_claimed_message(route):
    async with two(route) as (a, b, to_b, _):
        turns = itertools.cycle(range(5))

        async def persist(call):
            while not (got := await cut_short(call(), next(turns))):
                pass
            return got[0]

        notifying = asyncio.gather(*(a.notify(to_b, method) for method in range(100)))
        assert [(await persist(b.next_call)).method for _ in range(100)] == list(range(100))
        await notifying
        sending = asyncio.create_task(a.send(to_b, pattern(8 * MIB)))
        assert await persist((await persist(b.claim)).recv) == pattern(8 * MIB)
        await sending
        await a.close()
        while (await persist(b.watch)).kind != "ended":
            pass


@in_a_loop
async def test_calls_that_never_wait_and_long_copies_let_other_tasks_run():
    async with two("shm") as (a, b, to_b, _):
        turns = 0

        async def count_turns():
            nonlocal turns
            while True:
                turns += 1
                await asyncio.sleep(0)

        counting, me = asyncio.create_task(count_turns()), await a.connect(a.address)
        for _ in range(500):
            await a.send(me, b"")
            await a.recv()
        assert turns >= 20
        await a.send_buffer(to_b, await a.take_buffer(32 * MIB))
        await b.probe()
        turns = 0
        await b.recv_into(bytearray(32 * MIB))
        assert turns >= 32
        counting.cancel()


@in_a_loop
async def test_ten_thousand_tasks_wait_at_once():
    async with two("shm") as (a, b, to_b, _):
        receives = [asyncio.create_task(b.recv_object(tag=number % 2 and number)) for number in range(10_000)]
        await asyncio.gather(*(a.send_object(to_b, number, number % 2 and number) for number in range(10_000)))
        assert sorted(await asyncio.gather(*receives)) == list(range(10_000))


@in_a_loop
async def test_closing_fails_the_tasks_that_wait():
    endpoint = aio.Endpoint()
    waits = [
        asyncio.create_task(call(timeout=PATIENCE)) for call in (endpoint.recv, endpoint.next_call, endpoint.probe)
    ]
    await asyncio.sleep(0)
    await endpoint.close()
    assert {type(error) for error in await asyncio.gather(*waits, return_exceptions=True)} == {nearwire.EndpointClosed}


def test_an_endpoint_serves_one_loop_after_another():
    endpoint = aio.Endpoint()
    me = asyncio.run(endpoint.connect(endpoint.address))
    for value in range(3):
        asyncio.run(endpoint.send_object(me, value))
        assert asyncio.run(endpoint.recv_object(timeout=PATIENCE)) == value
    asyncio.run(endpoint.close())


def test_an_idle_loop_is_not_woken(children):
    code = """
        async def main():
            say(); await nearwire.aio.Endpoint().recv()
        asyncio.run(main())
        """
    child = children.python(code)
    child.hear()

    def sleeps_through_a_second():
        def switches():
            return [line for line in Path(f"/proc/{child.pid}/status").read_text().splitlines() if "ctxt" in line]

        before = switches()
        asyncio.run(asyncio.sleep(1))
        return switches() == before and child.state() == "S"

    eventually(sleeps_through_a_second)

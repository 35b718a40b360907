import mmap
import signal

import numpy as np
import pytest

import nearwire

COLLECTIVES = """
    group, rank, size = job.group, job.rank, job.size
    assert size == 3 and job.rank_of(job.peers[2]) == 2 and job.rank_of(None) is None
    for dtype in (np.int8, np.uint64, np.float16, np.float32, np.complex128):
        for length in (1, 100_003):
            await group.allreduce(numbers := np.full(length, rank + 1, dtype))
            assert (numbers == 6).all()
    await group.allreduce(odd := np.ones(801, np.uint8)[1:].view(np.int64), "xor")
    assert (odd == 0x0101010101010101).all()
    await group.allreduce(flags := np.array([rank == 1, False]), "or")
    await group.reduce(most := np.array([rank]), "max", 1)
    assert flags.tolist() == [True, False] and most[0] == (2 if rank == 1 else rank)
    await group.broadcast(text := bytearray(2) if rank else b"hi")
    await group.allgather(names := np.zeros(6, "U3"), input=np.array([f"r{rank}"] * (rank + 1), "U3"), counts=[1, 2, 3])
    assert text == b"hi" and names.tolist() == ["r0", "r1", "r1", "r2", "r2", "r2"]
    await group.gather(ranks := np.zeros(3 * (rank == 2), int), 2, input=np.array([rank]))
    await group.scatter(own := np.zeros(1, int), 2, input=ranks * 10)
    await group.reduce_scatter(sums := np.zeros(1, int), input=np.arange(3))
    await group.alltoall(blocks := np.arange(3) + 10 * rank)
    assert (own[0], sums[0], blocks.tolist()) == (10 * rank, 3 * rank, [rank, 10 + rank, 20 + rank])
    assert (await group.broadcast_object({"w": np.arange(9000)} if rank == 1 else None, 1))["w"][-1] == 8999
    assert await group.allgather_object("x" * rank, timeout=60) == ["", "x", "xx"]
    assert await group.gather_object([rank], 2) == ([[0], [1], [2]] if rank == 2 else None)
    assert await group.scatter_object(["a", "bb", None] if rank == 1 else (), 1) == ["a", "bb", None][rank]
    part = await group.split(None if rank == 1 else 5, -rank)
    assert part is None if rank == 1 else (part.size, part.rank) == (2, 1 - rank // 2)
    await group.barrier()
    await job.barrier()
    say(*{peer.route.transport for peer in job.peers if peer != job.peers[rank]})
"""


def test_every_collective_gives_its_result(children, route):
    code = "with nearwire.Job.from_env() as job:" + COLLECTIVES.replace("await ", "")
    assert [rank.finish() for rank in children.job(3, code, route)] == [(f"{route}\n", "")] * 3


def test_every_collective_gives_its_result_on_asyncio(children, route):
    code = f"async def main():\n  async with await nearwire.aio.Job.from_env() as job:{COLLECTIVES}asyncio.run(main())"
    assert [rank.finish() for rank in children.job(3, code, route)] == [(f"{route}\n", "")] * 3


def test_tasks_collectives_keep_their_order(children):
    code = """
        async def main():
            group, ones = (await nearwire.aio.Job.from_env()).group, np.ones(1, int)
            await asyncio.sleep(group.rank / 10)
            tasks = group.broadcast_object("a"), group.allgather_object(1), group.allreduce(ones), group.split(0)
            say(*(await asyncio.gather(*tasks, group.broadcast_object("b", 1)))[::4], ones)
        asyncio.run(main())
        """
    assert [rank.finish() for rank in children.job(2, code)] == [("a b [2]\n", "")] * 2


def test_started_collectives_overlap_and_may_be_dropped(children):
    code = """
        job = nearwire.Job.from_env()
        layers = [np.ones(300_000, np.float32) for _ in range(5)]
        job.group.start.barrier()
        for request in [job.group.start.allreduce(layer) for layer in layers][::-1]:
            request.wait(60)
        say(all((layer == 2).all() for layer in layers))
        """
    assert [rank.finish() for rank in children.job(2, code)] == [("True\n", "")] * 2


def test_ranks_that_disagree_or_die_are_named_and_survivors_go_on(children):
    code = """
        job = nearwire.Job.from_env()
        try: job.group.split(0).allreduce(np.ones(4, np.int32 if job.rank else np.float32))
        except nearwire.GroupError as error: say(error.kind, "i32" in str(error) and "f32" in str(error))
        job.barrier()
        if job.rank == 1: os.kill(os.getpid(), signal.SIGKILL)
        try: job.group.barrier()
        except nearwire.PeerDied as error: say(job.rank_of(error.peer))
        survivors = job.group.shrink()
        say(survivors.allgather_object(job.rank))
        """
    first, killed, last = children.job(3, code)
    assert first.finish()[0] == last.finish()[0] == "mismatch True\n1\n[0, 2]\n"
    killed.finish(-signal.SIGKILL)


def test_deadlines_say_who_is_missing(children):
    code = """
        job = nearwire.Job.from_env()
        if job.rank == 0:
            for barrier in (job.barrier, job.group.barrier):
                try: barrier(timeout=0.05)
                except TimeoutError as error: say("rank 1" in str(error))
            job.endpoint.send(job.peers[1], b"")
        else: job.endpoint.recv()
        job.barrier()
        """
    assert [rank.finish()[0] for rank in children.job(2, code)] == ["True\nTrue\n", ""]


@pytest.mark.parametrize("length", [8, 3 << 20])
def test_a_buffer_that_is_only_read_may_be_read_only_memory(children, length):
    code = f"""
        import mmap
        job, sealed = nearwire.Job.from_env(), mmap.mmap(-1, {length}, prot=mmap.PROT_READ)
        for group in (job.group, job.group.split(job.rank)):
            is_root = group.rank == 0
            group.broadcast(sealed if is_root else bytearray({length}))
            group.scatter(sealed if is_root else bytearray({length} // 2))
            group.reduce(bytearray({length}) if is_root else sealed)
            group.gather(bytearray({length} * group.size) if is_root else sealed)
        """
    assert [rank.finish() for rank in children.job(2, code)] == [("", "")] * 2


def test_wrong_buffers_fail_no_group():
    with nearwire.Job.from_env() as job:
        numbers = np.arange(4.0)
        for call, error, words in [
            (lambda: job.group.allreduce(numbers[:2], input=numbers[1:3]), ValueError, "overlaps"),
            (lambda: job.group.allreduce(numbers, input=np.arange(4)), TypeError, "types"),
            (lambda: job.group.allreduce(numbers, "mean"), ValueError, "average"),
            (lambda: job.group.allreduce(numbers, "xor"), ValueError, "integers"),
            (lambda: job.group.allreduce(numbers.astype(">f8")), TypeError, "byte order"),
            (lambda: job.group.allreduce(numbers > 1), TypeError, "booleans"),
            (lambda: job.group.allreduce(numbers + 1j, "max"), TypeError, "complex"),
            (lambda: job.group.allreduce(mmap.mmap(-1, 8, prot=mmap.PROT_READ)), TypeError, "read-only"),
            (lambda: job.group.broadcast(numbers, 1), ValueError, "root"),
            (lambda: job.group.allgather(numbers, counts=[3]), ValueError, "counts"),
        ]:
            with pytest.raises(error, match=words):
                call()
        job.group.allreduce(numbers)
        assert numbers.tolist() == [0, 1, 2, 3]

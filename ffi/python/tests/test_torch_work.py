"""Operations that go on while the program computes, and the life of process groups."""

import contextlib
import gc
import os
import threading
import time
import weakref
from datetime import timedelta

import pytest
from rig import PATIENCE, eventually
from torch_rig import dist, needs_2_14, on_ranks, routes_taken, torch


@on_ranks(2)
def test_a_collective_goes_on_and_its_future_fires_with_no_call(me, route):
    tensor, fired = torch.ones(3_000_000), threading.Event()
    if me.rank:
        me.await_flag("started", 0)
    work = dist.all_reduce(tensor, async_op=True)
    work.get_future().add_done_callback(lambda _: fired.set())
    assert me.rank or not (work.is_completed() or work.get_future().done())
    me.raise_flag("started")
    deadline = time.monotonic() + PATIENCE
    # This never lets go of the GIL by itself.
    while not fired.is_set():
        assert time.monotonic() < deadline
    assert work.is_completed() and work.is_success() and work.result()[0] is tensor and (tensor == 2).all()


@on_ranks(2)
def test_a_message_goes_on_and_its_future_fires_with_no_call(me, route):
    tensor = torch.full((1000, 1000), float(me.rank)).t()
    future = (dist.isend(tensor, 0) if me.rank else dist.irecv(tensor)).get_future()
    eventually(future.done)
    assert (future.value()[0] == 1).all()


@on_ranks(3)
def test_collectives_run_in_the_order_of_their_calls(me):
    tensor, works = torch.zeros(4, 4).t(), []
    tensor[0, 0] = me.rank
    for step in range(2000):
        works += [dist.all_reduce(tensor, async_op=True), dist.all_reduce(tensor, dist.ReduceOp.AVG, async_op=True)]
        if step == 2:
            dist.broadcast(tensor, 1)
            assert tensor[0, 0] == 27 and all(work.is_completed() for work in works)
            tensor.zero_()
    assert all(work.wait() for work in works[:: 1 if me.rank else -1]) and not tensor.any()


@on_ranks(2)
def test_groups_do_not_wait_for_each_other(me):
    groups, tensors = [dist.new_group(), dist.new_group()], [torch.tensor(1), torch.tensor(10)]
    first = dist.all_reduce(tensors[me.rank], group=groups[me.rank], async_op=True)
    dist.all_reduce(tensors[1 - me.rank], group=groups[1 - me.rank])
    assert first.wait() and tensors == [2, 20]


@on_ranks(2)
def test_a_callback_may_wait_for_further_collectives(me):
    def twice_more(future):
        (tensor,) = future.value()
        dist.all_reduce(tensor)
        return dist.all_reduce(tensor, async_op=True).get_future().wait()[0]

    for _ in range(200):
        assert dist.all_reduce(torch.tensor(1), async_op=True).get_future().then(twice_more).wait() == 8


@on_ranks(2)
def test_a_wait_that_times_out_leaves_the_operation_running(me):
    if me.rank:
        me.await_flag("waited", 0)
        dist.send(torch.tensor(5), 0), dist.barrier()
        return
    works = [dist.irecv(tensor := torch.tensor(0), 1), dist.barrier(async_op=True)]
    for work in works:
        with pytest.raises(dist.DistBackendError, match="timed out after 0.05 s"):
            work.wait(timedelta(seconds=0.05))
    me.raise_flag("waited")
    assert all(work.wait() for work in works) and tensor == 5


@on_ranks(2)
def test_no_tensor_outlives_its_work(me):
    gc.disable()
    for start in (
        lambda it: dist.all_reduce(it, async_op=True),
        lambda it: (dist.isend, dist.irecv)[me.rank](it, 1 - me.rank),
    ):
        alive = weakref.ref(tensor := torch.ones(9))
        start(tensor).get_future().wait()
        del tensor
        eventually(lambda: alive() is None)  # noqa: B023


def resources():
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


@on_ranks(3)
def test_groups_come_and_go_and_leave_nothing(me):
    def use_a_group(ranks):
        group = dist.new_group(ranks)
        if me.rank in ranks:
            dist.all_reduce(tensor := torch.tensor(me.rank), group=group, async_op=True)
            # That waits for what is under way.
            dist.destroy_process_group(group)
            assert tensor == sum(ranks)
            with pytest.raises(dist.DistBackendError, match="has been destroyed"):
                group.barrier()
        return me.rank in ranks and weakref.ref(group)

    use_a_group([0, 1, 2])
    before = resources()
    groups = [use_a_group([[0, 1], [1, 2], [0, 2], [1], [0, 1, 2]][turn % 5]) for turn in range(100)]
    gc.collect()
    assert not any(group and group() for group in groups)
    eventually(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))
    me.meet()


@on_ranks(2, joins=False)
def test_the_job_can_be_made_again_on_the_same_store(me):
    before = resources()
    for _ in range(5):
        me.join()
        dist.all_reduce(tensor := torch.tensor(1), async_op=True).wait()
        assert tensor == 2 and dist.get_backend() == "nearwire"
        dist.destroy_process_group()
    eventually(lambda: resources()[0] == before[0])


def test_the_recorded_format_of_the_store_holds():
    from nearwire.torch._meeting import Meeting

    store = dist.HashStore()
    host, guest = (Meeting(store, rank, [0, 1], PATIENCE, "here") for rank in (0, 1))
    store.set(f"nearwire/1/meeting/{host.token}/1", f"{guest.token}:nw-b")
    assert len(bytes.fromhex(host.token)) == 8 and host.swap("nw-a") == ["nw-a", "nw-b"]
    assert store.get("nearwire/1/meeting").decode() == f"{host.token} {host.token}:nw-a {guest.token}:nw-b"
    assert guest.swap("nw-b") == ["nw-a", "nw-b"]


@pytest.mark.parametrize("left", ["old", "old old:nw1-a old:nw1-b"])
@on_ranks(2, joins=False)
def test_what_a_failed_start_left_in_the_store_is_ignored(me, left):
    store = dist.PrefixStore("0//cpu/", dist.FileStore(str(me.folder / "store")))
    if me.rank:
        store.set("nearwire/1/meeting", left)
        threading.Timer(0.2, me.raise_flag, ["early"]).start()
    else:
        me.await_flag("early", 1)
        assert store.check(["nearwire/1/meeting/old/1"]) == (left == "old")
    me.join()
    me.meet()
    assert routes_taken() == {"shm"} and not store.check(["nearwire/1/meeting"])


@on_ranks(3, joins=False)
def test_it_serves_a_group_of_a_job_on_another_backend(me):
    me.join("gloo")
    group = dist.new_group([0, 2], backend="nearwire")
    if me.rank != 1:
        dist.all_reduce(tensor := torch.tensor(me.rank + 1), group=group)
        assert tensor == 4 and group.name() == "nearwire"
    me.meet()


def test_the_name_parses_beside_nccl():
    assert dist.BackendConfig("cpu:nearwire,cuda:nccl").get_device_backend_map() == {"cpu": "nearwire", "cuda": "nccl"}
    assert dist.is_backend_available("nearwire")


@needs_2_14
@pytest.mark.parametrize("backends", ["cpu:nearwire,cuda:gloo", "cuda:gloo,cpu:nearwire"])
@on_ranks(2, joins=False)
def test_it_serves_beside_another_devices_backend(me, backends):
    me.join(backends)
    gc.collect()
    names = [dist.group.WORLD._get_backend(torch.device(device)).name() for device in ("cpu", "cuda")]
    assert names == ["nearwire", "gloo"] and routes_taken() == {"shm"}
    assert dist.all_reduce(torch.tensor(1), async_op=True).get_future().wait() == [2]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([me.rank + 1.0])).backward()
    assert model.module.weight.grad == 1.5
    with pytest.raises(RuntimeError, match="DistBackendError.*rank 0.* called .* but rank 1"):
        dist.all_reduce(torch.ones(1 + me.rank), async_op=True).get_future().wait()


@needs_2_14
@pytest.mark.parametrize("backends", ["nearwire", "cpu:nearwire,cuda:gloo"])
@on_ranks(3, joins=False)
def test_a_group_splits(me, backends):
    me.join(backends)
    ranks = [1] if me.rank == 1 else [2, 0]
    group = dist.group.WORLD.split_group(ranks, group_name=str(ranks))
    gc.collect()
    group.allreduce([tensor := torch.tensor(me.rank + 1)]).wait()
    assert group.rank() == ranks.index(me.rank) and tensor == [4, 2, 4][me.rank]
    group.shutdown()
    with pytest.raises(ValueError, match=f"leaves out rank {me.rank}"):
        dist.group.WORLD.split_group([(me.rank + 1) % 3], group_name="others")
    me.meet()


@on_ranks(1)
def test_no_attribute_crashes_the_process(me):
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    for front in (dist.group.WORLD, backend):
        assert not front.supports_splitting
        for name in dir(front):
            with contextlib.suppress(RuntimeError):
                getattr(front, name)
    assert backend.options._timeout == timedelta(seconds=PATIENCE)


@on_ranks(2)
def test_a_dropped_send_goes_on_and_a_dropped_receive_is_withdrawn(me):
    if me.rank:
        me.await_flag("dropped", 0)
        dist.isend(torch.full((1000, 1000), 7).t(), 0)
        me.raise_flag("dropped")
    else:
        dist.irecv(dropped := torch.full((1000, 1000), 0), 1)
        me.meet("dropped")
        dist.recv(tensor := dropped.clone(), 1)
        assert (tensor == 7).all() and not dropped.any()
    dist.barrier()


@on_ranks(2)
def test_a_forked_child_is_refused_and_does_no_harm(me):
    work = dist.barrier(async_op=True) if me.rank else None
    if not (child := os.fork()):
        try:
            with pytest.raises(dist.DistBackendError, match="forked"):
                dist.barrier()
            dist.destroy_process_group()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    me.meet()
    assert (work or dist.barrier(async_op=True)).wait()

"""Each failure raises PyTorch's own kind of error on every rank, and names the rank that caused it."""

import os
import signal
import sys
import threading
from datetime import timedelta

import pytest
from torch_rig import dist, on_ranks, torch

DistributedDataParallel = torch.nn.parallel.DistributedDataParallel
KILLED = -signal.SIGKILL
WAYS = {
    "blocking": lambda: dist.all_reduce(torch.ones(1_000_000)),
    "wait": lambda: dist.barrier(async_op=True).wait(),
    "future": lambda: dist.broadcast(torch.ones(1), 0, async_op=True).get_future().wait(),
    "recv": lambda: dist.recv(torch.ones(1), 1),
    "recv from any": lambda: dist.recv(torch.ones(1)),
    "send": lambda: dist.send(torch.ones(1_000_000), 1),
}


def die_soon():
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGKILL]).start()
    threading.Event().wait()


@pytest.mark.parametrize("way", WAYS)
@on_ranks(3, statuses=[0, KILLED, 0])
def test_a_dead_rank_is_named(me, way, route):
    me.meet()
    if me.rank == 1:
        die_soon()
    with pytest.raises(dist.DistNetworkError, match=rf"nearwire, on rank {me.rank}: .*rank 1\b"):
        WAYS[way]()
    me.raise_flag("failed"), me.await_flag("failed", 0, 2)


@on_ranks(3, statuses=[0, 0, KILLED])
def test_a_dead_rank_fails_the_backward_pass(me):
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    me.meet()
    if me.rank == 2:
        die_soon()
    with pytest.raises(dist.DistNetworkError, match=r"allreduce \(sum\) of 20 f32 failed: it lacks rank 2"):
        loss.backward()


@on_ranks(3, statuses=[0, 0, KILLED])
def test_a_subgroups_error_says_how_it_counts(me):
    group, survivors = dist.new_group([1, 2]), dist.new_group([0, 1])
    me.meet()
    if me.rank == 2:
        die_soon()
    if me.rank == 1:
        with pytest.raises(dist.DistNetworkError, match="on rank 1, .*ranks 1, 2 .*lacks rank 1.*torch-2"):
            dist.barrier(group)
    dist.barrier(survivors)


@on_ranks(2)
def test_a_rank_that_has_left_is_named(me):
    if me.rank:
        for call in (dist.barrier, lambda: dist.recv(torch.ones(1))):
            with pytest.raises(dist.DistNetworkError, match="lacks rank 0.*closed"):
                call()


@pytest.mark.parametrize("odd", ["length", "type", "reduction", "collective"])
@on_ranks(3)
def test_ranks_that_disagree_are_named(me, odd):
    calls = {
        "length": lambda: dist.all_reduce(torch.ones(3)),
        "type": lambda: dist.all_reduce(tensor.int()),
        "reduction": lambda: dist.all_reduce(tensor, dist.ReduceOp.MAX),
        "collective": dist.barrier,
    }
    tensor = torch.ones(2)
    with pytest.raises(dist.DistBackendError, match=r"called allreduce \(sum\) of 2 f32, but rank 2 .*called"):
        calls[odd]() if me.rank == 2 else dist.all_reduce(tensor)
    assert tensor.tolist() == [1, 1]
    me.meet()


@on_ranks(2)
def test_a_list_of_equal_tensors_is_not_called_uneven(me):
    own = torch.ones(1 + me.rank)
    blocks = [own.clone(), own.clone()]
    for call in (lambda: dist.all_gather(blocks, own), lambda: dist.reduce_scatter(own, blocks)):
        with pytest.raises(dist.DistBackendError, match="rank 0.* called .* but rank 1") as failure:
            call()
        assert "uneven" not in str(failure.value)
    me.meet()


@on_ranks(2)
def test_a_message_that_is_too_long_is_an_error(me):
    if me.rank:
        return dist.send(torch.ones(3), 0, tag=4)
    with pytest.raises(dist.DistBackendError, match="receive from rank 1 with tag 4 failed.* 12 bytes"):
        dist.recv(torch.ones(2), 1, tag=4)


@pytest.mark.parametrize("is_async", [False, True])
@on_ranks(3)
def test_a_time_out_names_the_late_rank_on_every_rank(me, is_async):
    group = dist.new_group()
    group._get_backend(torch.device("cpu")).set_timeout(timedelta(seconds=0.3))
    if me.rank == 1:
        me.await_flag("failed", 0, 2)
    with pytest.raises(dist.DistBackendError, match="deadline .*passed, and .*1.* had not entered it.* timeout"):
        dist.all_reduce(torch.ones(2), group=group, async_op=is_async).wait()
    me.meet("failed")
    dist.barrier()


@on_ranks(2)
def test_a_receive_that_has_timed_out_takes_no_message(me):
    group = dist.new_group()
    if me.rank:
        me.await_flag("failed", 0)
        return dist.send(torch.tensor(1), 0, group)
    group.set_timeout(timedelta(seconds=0.1))
    with pytest.raises(dist.DistBackendError, match="receive from rank 1 with tag 0 failed.*deadline") as _kept:
        dist.recv(torch.tensor(0), 1, group)
    me.raise_flag("failed")
    group.set_timeout(timedelta(minutes=1))
    assert dist.recv(tensor := torch.tensor(0), 1, group) == 1 and tensor == 1


@pytest.mark.parametrize("absent", [0, 2])
@on_ranks(3, joins=False)
def test_a_rank_that_never_joins_is_named(me, absent):
    me.meet()
    if me.rank != absent:
        with pytest.raises(dist.DistStoreError, match=f"rank {absent} did not join the group within 2 s"):
            me.join(timeout=2)


@on_ranks(2, joins=False)
def test_a_bad_setting_is_named(me):
    os.environ["NEARWIRE_BUDGET"] = "plenty"
    with pytest.raises(ValueError, match="NEARWIRE_BUDGET"):
        me.join()


@on_ranks(2)
def test_an_abort_ends_a_wait_on_every_rank(me):
    group = dist.new_group()
    if me.rank:
        me.await_flag("failed", 0)
    else:
        threading.Timer(0.1, group.abort).start()
    with pytest.raises(dist.DistBackendError, match="rank 0.* gave it up|destroyed"):
        dist.barrier(group)
    me.meet("failed")


@pytest.mark.parametrize("way", ["blocking", "wait", "recv", "backward"])
@on_ranks(2)
def test_ctrl_c_ends_a_wait(me, way):
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    if me.rank:
        return me.await_flag("ended", 0)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        WAYS.get(way, loss.backward)()
    me.raise_flag("ended")


@on_ranks(2, statuses=[3, 0])
def test_a_signal_handler_may_destroy_the_group_and_exit(me):
    def leave(*_):
        with pytest.raises(dist.DistBackendError, match="signal handler"):
            dist.barrier()
        dist.destroy_process_group()
        me.raise_flag("left")
        sys.exit(3)

    if me.rank:
        return me.await_flag("left", 0)
    signal.signal(signal.SIGALRM, leave)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    dist.barrier()

"""Each operation of the PyTorch backend, for each type and layout. Every rank works the right result out for itself."""

import warnings

import pytest
from torch_rig import dist, needs_2_14, on_ranks, torch

Op = dist.ReduceOp
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
RARE = [torch.bool, torch.uint16, torch.uint64, torch.float8_e4m3fn, torch.complex32, torch.complex64, torch.complex128]


def numbers(seed, *shape, dtype=torch.float32):
    values = torch.randint(4, shape, generator=torch.Generator().manual_seed(seed))
    with warnings.catch_warnings(action="ignore"):
        return (values * (1 + 2j) if dtype.is_complex else values).to(dtype)


def same(got, expected):
    assert got.dtype == expected.dtype and got.shape == expected.shape
    assert torch.equal(got.detach().to(torch.complex128), expected.to(torch.complex128)), (got, expected)


def check_moves(me, shape, dtype, lay):
    """`lay` gives a tensor of the same values in the layout that is tested."""
    ranks, root = range(me.size), me.size - 1
    blocks = [[numbers(10 * one + other, *shape, dtype=dtype) for other in ranks] for one in ranks]
    own, rooms = blocks[me.rank], lambda: [lay(numbers(99, *shape, dtype=dtype)) for _ in ranks]

    def joined(tensors):
        return torch.stack([tensor.to(torch.complex128) for tensor in tensors]).flatten(0, min(1, len(shape)))

    def whole(tensors):
        with warnings.catch_warnings(action="ignore"):
            return joined(tensors).to(dtype)

    dist.broadcast(tensor := lay(own[0].clone()), root)
    same(tensor, blocks[root][0])
    dist.all_gather(got := rooms(), lay(own[0]))
    same(whole(got), whole([its[0] for its in blocks]))
    dist.all_gather_into_tensor(tensor := lay(whole(rooms())), lay(own[1 % me.size]))
    same(tensor, whole([its[1 % me.size] for its in blocks]))
    dist.all_to_all(got := rooms(), [lay(block) for block in own])
    same(whole(got), whole([its[me.rank] for its in blocks]))
    dist.all_to_all_single(tensor := lay(whole(rooms())), lay(whole(own)))
    same(tensor, whole(got))
    dist.scatter(tensor := rooms()[0], [lay(block) for block in own] if me.rank == root else None, root)
    same(tensor, blocks[root][me.rank])
    if not dtype.is_complex:
        dist.gather(lay(own[0]), got := rooms() if me.rank == root else None, root)
        if got:
            same(whole(got), whole([its[0] for its in blocks]))
    if me.size > 1:
        sending = dist.isend(lay(own[0]), (me.rank + 1) % me.size)
        dist.recv(tensor := rooms()[0], (me.rank - 1) % me.size)
        same(tensor, blocks[me.rank - 1][0])
        sending.wait()


def check_reductions(me, shape, dtype, lay, op=Op.SUM, combine=torch.add):
    blocks = [numbers(rank, me.size, *shape, dtype=dtype) for rank in range(me.size)]
    total = blocks[0]
    for block in blocks[1:]:
        total = combine(total, block)
    own = blocks[me.rank]
    dist.all_reduce(tensor := lay(own.clone()), op)
    same(tensor, total)
    dist.all_reduce_coalesced(tensors := [lay(own[0].clone()), lay(own.clone())], op)
    same(tensors[0], total[0]), same(tensors[1], total)
    dist.reduce(tensor := lay(own.clone()), 0, op)
    same(tensor, own if me.rank else total)
    dist.reduce_scatter(tensor := lay(own[0].clone()), [lay(block) for block in own], op)
    same(tensor, total[me.rank])
    dist.reduce_scatter_tensor(tensor := lay(own[0].clone()), source := lay(own.clone()), op)
    same(tensor, total[me.rank]), same(source, own)


def as_it_is(tensor):
    return tensor


@on_ranks(3)
def test_every_type_is_moved(me, route):
    for dtype in INTEGERS + FLOATS + RARE:
        check_moves(me, (2, 3), dtype, as_it_is)


@on_ranks(3)
def test_every_type_is_reduced(me):
    for dtype in INTEGERS + FLOATS + [torch.bool]:
        ops = [(Op.SUM, torch.add), (Op.PRODUCT, torch.mul), (Op.MIN, torch.minimum), (Op.MAX, torch.maximum)]
        bitwise = [(Op.BAND, torch.bitwise_and), (Op.BOR, torch.bitwise_or), (Op.BXOR, torch.bitwise_xor)]
        for op, combine in ops if dtype in FLOATS else ops + bitwise:
            check_reductions(me, (5,), dtype, as_it_is, op, combine)
    check_reductions(me, (5,), torch.complex64, as_it_is)
    for dtype in (torch.float8_e4m3fn, torch.uint32, torch.complex32):
        dist.all_reduce(tensor := numbers(1, 5, dtype=dtype))
        assert torch.equal(tensor.to(torch.complex64), 3 * numbers(1, 5, dtype=dtype).to(torch.complex64))
    dist.all_reduce(tensor := torch.tensor(me.rank + 1.0), Op.AVG)
    assert tensor == 2


@on_ranks(2)
def test_every_layout_works(me):
    def strided(tensor):
        return torch.stack([tensor, tensor], -1)[..., 1]

    def reversed_on_one_rank(tensor):
        order = [*range(tensor.dim())][:: 1 if me.rank else -1]
        return tensor.permute(order).contiguous().permute(order)

    def made_for_inference(tensor):
        with torch.inference_mode():
            return strided(tensor)

    def negated(tensor):
        return torch.complex(tensor, -tensor).conj().imag

    def leaf(tensor):
        return strided(tensor).requires_grad_()

    def parameter(tensor):
        return torch.nn.Parameter(tensor.clone())

    for lay in (strided, reversed_on_one_rank, made_for_inference, negated, leaf, parameter):
        with torch.no_grad():
            check_moves(me, (2, 3, 4), torch.float32, lay), check_reductions(me, (2, 3, 4), torch.float32, lay)
        dist.all_reduce(tensor := lay(torch.ones(2, 3)), async_op=True).get_future().wait()
        same(tensor, torch.full((2, 3), 2.0))


@pytest.mark.parametrize("shape", [(), (0, 3), (300_001,)])
@on_ranks(3)
def test_every_length_works(me, shape, route):
    check_moves(me, shape, torch.float32, as_it_is), check_reductions(me, shape, torch.float32, as_it_is)


@on_ranks(1)
def test_one_rank_works(me):
    check_moves(me, (4,), torch.float32, as_it_is), check_reductions(me, (4,), torch.float32, as_it_is)


@on_ranks(3)
def test_blocks_may_be_uneven(me):
    ranks = range(me.size)
    dist.all_gather(got := [torch.empty(rank) for rank in ranks], torch.full((me.rank,), float(me.rank)))
    assert torch.cat(got).tolist() == [1, 2, 2]
    dist.reduce_scatter(tensor := torch.empty(me.rank), [torch.ones(rank) for rank in ranks])
    assert tensor.tolist() == [3] * me.rank
    # Only rank 0's are even.
    rows = [[1, 1, 1], [1, 0, 3], [1, 2, 2]]
    wanted, source = [its[me.rank] for its in rows], torch.full((sum(rows[me.rank]), 2), me.rank)
    tensor = torch.empty(sum(wanted), 2, dtype=torch.int64)
    dist.all_to_all_single(tensor, source, *((wanted, rows[me.rank]) if me.rank else ()))
    assert tensor.tolist() == [[rank, rank] for rank in ranks for _ in range(wanted[rank])]


@on_ranks(2)
def test_the_input_may_lie_in_the_output(me):
    for at in (me.rank, 0):
        whole = torch.full((2, 100_000), float(me.rank))
        dist.all_gather_into_tensor(whole, whole[at : at + 1])
        assert whole.mean(1).tolist() == [0, 1]
    whole = torch.arange(4.0)
    dist.reduce_scatter_tensor(own := whole[2 * me.rank :][:2], whole)
    assert own.tolist() == [[0, 2], [4, 6]][me.rank]
    dist.all_to_all_single(whole := torch.arange(2) + 2 * me.rank, whole)
    assert whole.tolist() == [me.rank, me.rank + 2]


@on_ranks(2)
def test_the_coalesced_forms_work(me):
    blocks, wholes = [torch.full((2,), me.rank + at) for at in (0, 5)], [torch.empty(4).long() for _ in range(2)]
    with dist._coalescing_manager():
        for whole, block in zip(wholes, blocks, strict=True):
            dist.all_gather_into_tensor(whole, block)
    assert [whole.tolist() for whole in wholes] == [[0, 0, 1, 1], [5, 5, 6, 6]]
    with dist._coalescing_manager(async_ops=True) as batch:
        for whole, block in zip(wholes, blocks, strict=True):
            dist.reduce_scatter_tensor(block, whole)
    batch.wait()
    assert [block.tolist() for block in blocks] == [[2 * me.rank] * 2, [10 + 2 * me.rank] * 2]
    dist.all_gather_coalesced(got := [[torch.empty(2).long() for _ in blocks] for _ in range(2)], blocks)
    assert [[block[0].item() for block in its] for its in got] == [[0, 10], [2, 12]]


@needs_2_14
@on_ranks(2)
def test_one_tensor_gathers_at_the_root(me):
    dist.gather_single(torch.tensor([me.rank]), whole := torch.zeros(2).long(), dst=1)
    assert whole.tolist() == [0, me.rank]


@on_ranks(3)
def test_sparse_tensors_are_summed(me, route):
    def tensor_of(rank, dimensions):
        """Rank 0's is empty, and the others have an entry twice."""
        indices = torch.tensor([[rank, 4, 4], [0, 1, 1]])[:dimensions, : 3 * bool(rank)]
        values = numbers(rank, indices.shape[1], *(5, 2, 3)[dimensions:])
        return torch.sparse_coo_tensor(indices, values, (5, 2, 3), check_invariants=True)

    for dimensions in (1, 2):
        (got,) = dist.all_reduce(tensor := tensor_of(me.rank, dimensions), async_op=True).get_future().wait()
        assert got is tensor and tensor.is_sparse
        same(tensor.to_dense(), sum(tensor_of(rank, dimensions).to_dense() for rank in range(3)))
    with pytest.raises(dist.DistBackendError, match=r"sparse tensor is .* but that of rank \d is not"):
        dist.all_reduce(tensor_of(1, 1 + me.rank % 2))


@on_ranks(3)
def test_objects_travel(me):
    dist.all_gather_object(got := [None] * 3, {"rank": "x" * me.rank})
    assert got == [{"rank": ""}, {"rank": "x"}, {"rank": "xx"}]
    dist.broadcast_object_list(got := [me.rank, torch.ones(me.rank)], src=2)
    assert got[0] == 2 and got[1].tolist() == [1, 1]
    if me.rank == 1:
        dist.send_object_list(["hello"], dst=2)
    elif me.rank == 2:
        assert dist.recv_object_list(got := [None], 1) == 1 and got == ["hello"]


@on_ranks(3)
def test_messages_match_by_tag_source_and_group(me, route):
    other = dist.new_group([2, 0], **({"sort_ranks": False} if torch.__version__ >= "2.14" else {}))
    if me.rank:
        sends = [dist.isend(torch.full((50_000,), me.rank * 10 + tag), 0, tag=tag) for tag in (1, 2, -1)]
        if me.rank == 2:
            dist.send(torch.tensor(7), 0, group=other, tag=1)
        assert all(send.wait() and send.is_completed() for send in sends)
        return
    assert dist.recv(tensor := torch.tensor(0), group=other, tag=1) == 2 and tensor == 7
    tensor = torch.zeros(50_000).long()
    assert dist.recv(tensor, 2, tag=2) == 2 and (tensor == 22).all()
    assert dist.recv(tensor, tag=2) == 1 and (tensor == 12).all()
    assert {(dist.recv(tensor, tag=-1), tensor[0].item()) for _ in range(2)} == {(1, 9), (2, 19)}
    batch = [dist.P2POp(dist.irecv, tensor.clone(), rank, tag=1) for rank in (2, 1)]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    assert [op.tensor[-1] for op in batch] == [21, 11]


@on_ranks(2)
def test_the_short_forms_of_a_group_work(me):
    group = dist.group.WORLD
    for work in (group.allreduce(tensor := torch.ones(2)), group.allreduce([tensor], op=Op.PRODUCT), group.barrier()):
        assert work.wait() and work.is_completed()
    assert tensor.tolist() == [4, 4]
    assert group.broadcast(torch.tensor(me.rank), 1).get_future().wait() == [1]


@needs_2_14
@on_ranks(2)
def test_the_dispatchers_operators_work(me):
    _, work = torch.ops.c10d.broadcast_([tensor := torch.tensor(me.rank)], dist.group.WORLD.boxed(), 1, 0, True, -1)
    assert dist.Work.unbox(work).wait() and tensor == 1


@on_ranks(2)
def test_the_profiler_sees_a_collective(me):
    with torch.autograd.profiler.profile() as profile:
        dist.all_reduce(torch.ones(2))
    assert "nearwire:allreduce" in [event.name for event in profile.function_events]


@on_ranks(2)
def test_bad_arguments_start_nothing(me):
    one, elsewhere = torch.ones(2), torch.ones(2, device="meta")
    calls = {
        "only CPU tensors, and this one is on meta": lambda: dist.all_reduce(elsewhere),
        "only CPU tensors": lambda: dist.isend(elsewhere, 1 - me.rank),
        "cannot carry this torch.sparse_coo tensor": lambda: dist.broadcast(one.to_sparse(), 0),
        "sparse tensors have only a sum": lambda: dist.all_reduce(one.to_sparse(), Op.MAX),
        "Cannot use ReduceOp.BAND with non-integral": lambda: dist.all_reduce(one, Op.BAND),
        "no reduction PREMUL_SUM": lambda: dist.all_reduce(one, dist._make_nccl_premul_sum(2.0)),
        "has no rank 2": lambda: dist.broadcast(one, 2),
        "group of 2 has no rank -1": lambda: dist.group.WORLD.send([one], -1, 0),
        "as many tensors in the list, and not 1": lambda: dist.all_gather([one], one),
        "has 3 items, but must have 2": lambda: dist.all_gather([torch.ones(3)] * 2, one),
        "do not make a tensor of 3": lambda: dist.all_gather_into_tensor(torch.ones(3), one),
        "different types": lambda: dist.reduce_scatter_tensor(torch.ones(1).double(), one),
        "do not divide 2 rows": lambda: dist.all_to_all_single(one, one, [2, 1], [1, 1]),
        "one tensor from each rank, and not 2": lambda: dist.group.WORLD.allreduce([one, one]),
    }
    for text, call in calls.items():
        with pytest.raises(ValueError, match=f"nearwire: .*{text}"):
            call()
    dist.all_reduce(one)
    assert one.tolist() == [2, 2]

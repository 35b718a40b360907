"""PyTorch's collectives as nearwire's.

Each checks its arguments at once. It reads its tensors only in its turn, as an earlier one may still write them.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._group import Reduction
from . import _ddp, _sparse
from ._errors import BadArgument
from ._member import Member
from ._tensors import apart, check, check_device, dense, empty, joined, memory, only, store, store_parts, type_to_reduce
from ._work import CollectiveWork, Work

Options: TypeAlias = Any
# Carries a collective out within so many seconds.
Step: TypeAlias = Callable[[float], None]

REDUCTIONS: dict[int, Reduction] = {
    ReduceOp.SUM.value: "sum",
    ReduceOp.AVG.value: "average",
    ReduceOp.PRODUCT.value: "product",
    ReduceOp.MIN.value: "min",
    ReduceOp.MAX.value: "max",
    ReduceOp.BAND.value: "and",
    ReduceOp.BOR.value: "or",
    ReduceOp.BXOR.value: "xor",
}
# Coalesced tensors that are shorter than this on average are copied together, to save round trips.
JOIN_BELOW = 64 << 10


def _start(member: Member, options: Options, outputs: list[Tensor], *steps: Step, delay: float = 0) -> Work:
    timeout = options.timeout.total_seconds()
    if timeout < 0:
        timeout = member.timeout

    def run() -> None:
        for step in steps:
            step(timeout)

    return CollectiveWork(member, outputs, run, delay if options.asyncOp else None)


def _reduction(options: Options, dtype: torch.dtype) -> Reduction:
    op = options.reduceOp.op
    reduction = REDUCTIONS.get(op.value)
    if reduction is None:
        raise BadArgument(f"it has no reduction {op.name}")
    if reduction in ("and", "or", "xor") and (dtype.is_floating_point or dtype.is_complex):
        raise BadArgument(f"Cannot use ReduceOp.{op.name} with non-integral dtype {dtype}")
    if dtype is torch.bool and reduction == "average":
        raise BadArgument("booleans have no average")
    return "or" if dtype is torch.bool and reduction == "sum" else reduction


def _root(member: Member, options: Options) -> int:
    root: int = options.rootRank
    if not 0 <= root < member.size:
        raise BadArgument(f"a group of {member.size} has no rank {root}")
    return root


def _blocks(
    member: Member, tensors: Sequence[Tensor], own: Tensor | None = None, *, are_even: bool = False
) -> list[int]:
    """The items of each rank's tensor. This rank's, or if `are_even` every rank's, must have as many as `own`."""
    if len(tensors) != member.size:
        raise BadArgument(f"a group of {member.size} ranks needs as many tensors in the list, and not {len(tensors)}")
    check(*tensors, tensors[0] if own is None else own)
    counts = [tensor.numel() for tensor in tensors]
    for rank in range(member.size) if are_even else [member.rank]:
        if own is not None and counts[rank] != own.numel():
            raise BadArgument(f"tensor {rank} of the list has {counts[rank]} items, but must have {own.numel()}")
    return counts


def _if_uneven(counts: list[int]) -> list[int] | None:
    """Or nearwire's errors would speak of uneven blocks where there are none."""
    return counts if len(set(counts)) > 1 else None


def _check_whole(member: Member, whole: Tensor, block: Tensor) -> None:
    check(whole, block)
    if whole.numel() != block.numel() * member.size:
        raise BadArgument(f"{member.size} ranks of {block.numel()} items each do not make a tensor of {whole.numel()}")


def _pairs(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise BadArgument(f"there are {len(outputs)} outputs for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


def _only_list(lists: Sequence[list[Tensor]]) -> list[Tensor]:
    if len(lists) != 1:
        raise BadArgument(f"the call takes one list of tensors, and not {len(lists)}")
    return lists[0]


def barrier(member: Member, options: Options) -> Work:
    return _start(member, options, [], lambda timeout: member.group.barrier(timeout=timeout))


def broadcast(member: Member, tensors: list[Tensor], options: Options) -> Work:
    tensor, root = only(tensors), _root(member, options)

    def step(timeout: float) -> None:
        items = dense(tensor)
        member.group.broadcast(memory(items), root, timeout=timeout)
        if root != member.rank:
            store(tensor, items)

    return _start(member, options, [tensor], step)


# Reductions


def _allreduce(member: Member, tensor: Tensor, options: Options) -> Step:
    reduction = _reduction(options, tensor.dtype)

    def step(timeout: float) -> None:
        numbers = dense(tensor, type_to_reduce(tensor.dtype))
        member.group.allreduce(memory(numbers), reduction, timeout=timeout)
        store(tensor, numbers)

    return step


def _allreduce_sparse(member: Member, tensor: Tensor, options: Options) -> Step:
    check_device(tensor)
    if _reduction(options, tensor.dtype) != "sum":
        raise BadArgument("sparse tensors have only a sum")
    return lambda timeout: _sparse.allreduce(member, tensor, timeout)


def allreduce(member: Member, tensors: list[Tensor], options: Options) -> Work:
    if len(tensors) == 1 and tensors[0].is_sparse:
        step = _allreduce_sparse(member, tensors[0], options)
    else:
        step = _allreduce(member, only(tensors), options)
    if not _ddp.is_calling():
        return _start(member, options, [*tensors], step)
    work = _start(member, options, [*tensors], step, delay=_ddp.hold_for(member))
    _ddp.wait_after_backward(work)
    return work


def allreduce_coalesced(member: Member, tensors: list[Tensor], options: Options) -> Work:
    tensors = list(tensors)
    check(*tensors)
    if sum(tensor.nbytes for tensor in tensors) >= JOIN_BELOW * len(tensors):
        return _start(member, options, tensors, *(_allreduce(member, tensor, options) for tensor in tensors))
    reduction = _reduction(options, tensors[0].dtype)

    def step(timeout: float) -> None:
        numbers = joined(tensors, type_to_reduce(tensors[0].dtype))
        member.group.allreduce(memory(numbers), reduction, timeout=timeout)
        store_parts(tensors, numbers)

    return _start(member, options, tensors, step)


def reduce(member: Member, tensors: list[Tensor], options: Options) -> Work:
    tensor, root = only(tensors), _root(member, options)
    reduction = _reduction(options, tensor.dtype)

    def step(timeout: float) -> None:
        numbers = dense(tensor, type_to_reduce(tensor.dtype))
        member.group.reduce(memory(numbers), reduction, root, timeout=timeout)
        if root == member.rank:
            store(tensor, numbers)

    return _start(member, options, [tensor], step)


def reduce_scatter(member: Member, outputs: list[Tensor], inputs: list[list[Tensor]], options: Options) -> Work:
    output, blocks = only(outputs), list(_only_list(inputs))
    counts, reduction = _blocks(member, blocks, output), _reduction(options, output.dtype)

    def step(timeout: float) -> None:
        numbers = joined(blocks, type_to_reduce(output.dtype))
        member.group.reduce_scatter(memory(numbers), reduction, counts=_if_uneven(counts), timeout=timeout)
        store(output, numbers.split_with_sizes(counts)[member.rank])

    return _start(member, options, [output], step)


def _reduce_scatter(member: Member, output: Tensor, whole: Tensor, options: Options) -> Step:
    _check_whole(member, whole, output)
    reduction, dtype = _reduction(options, output.dtype), type_to_reduce(output.dtype)

    def step(timeout: float) -> None:
        numbers = dense(output, dtype)
        source = apart(dense(whole, dtype), numbers)
        member.group.reduce_scatter(memory(numbers), reduction, input=memory(source), timeout=timeout)
        store(output, numbers)

    return step


def reduce_scatter_single(member: Member, output: Tensor, whole: Tensor, options: Options) -> Work:
    return _start(member, options, [output], _reduce_scatter(member, output, whole, options))


def reduce_scatter_single_coalesced(
    member: Member, outputs: list[Tensor], wholes: list[Tensor], options: Options
) -> Work:
    steps = (_reduce_scatter(member, output, whole, options) for output, whole in _pairs(outputs, wholes))
    return _start(member, options, list(outputs), *steps)


# Gathering


def _allgather_into_list(member: Member, outputs: list[Tensor], block: Tensor) -> Step:
    counts = _blocks(member, outputs, block)

    def step(timeout: float) -> None:
        items = empty(sum(counts), block.dtype)
        member.group.allgather(memory(items), input=memory(dense(block)), counts=_if_uneven(counts), timeout=timeout)
        store_parts(outputs, items)

    return step


def allgather(member: Member, outputs: list[list[Tensor]], inputs: list[Tensor], options: Options) -> Work:
    blocks = list(_only_list(outputs))
    return _start(member, options, blocks, _allgather_into_list(member, blocks, only(inputs)))


def allgather_coalesced(member: Member, outputs: list[list[Tensor]], inputs: list[Tensor], options: Options) -> Work:
    """`outputs` has a list for each rank."""
    for of_one_rank in outputs:
        _pairs(of_one_rank, inputs)
    steps = (_allgather_into_list(member, [its[at] for its in outputs], block) for at, block in enumerate(inputs))
    return _start(member, options, [tensor for its in outputs for tensor in its], *steps)


def _allgather(member: Member, whole: Tensor, block: Tensor) -> Step:
    _check_whole(member, whole, block)

    def step(timeout: float) -> None:
        items, source = dense(whole), dense(block)
        is_in_place = source.data_ptr() == items.data_ptr() + member.rank * source.nbytes
        own = None if is_in_place else memory(apart(source, items))
        member.group.allgather(memory(items), input=own, timeout=timeout)
        store(whole, items)

    return step


def all_gather_single(member: Member, whole: Tensor, block: Tensor, options: Options) -> Work:
    return _start(member, options, [whole], _allgather(member, whole, block))


def all_gather_single_coalesced(member: Member, wholes: list[Tensor], blocks: list[Tensor], options: Options) -> Work:
    steps = (_allgather(member, whole, block) for whole, block in _pairs(wholes, blocks))
    return _start(member, options, list(wholes), *steps)


def _gather(member: Member, whole: Tensor | None, block: Tensor, root: int, timeout: float) -> None:
    """`whole` is dense, and only the root has one."""
    if whole is None:
        member.group.gather(memory(dense(block)), root, timeout=timeout)
    else:
        member.group.gather(memory(whole), root, input=memory(apart(dense(block), whole)), timeout=timeout)


def gather(member: Member, outputs: list[list[Tensor]], inputs: list[Tensor], options: Options) -> Work:
    block, root = only(inputs), _root(member, options)
    if root != member.rank:
        return _start(member, options, [], lambda timeout: _gather(member, None, block, root, timeout))
    blocks = list(_only_list(outputs))
    counts = _blocks(member, blocks, block, are_even=True)

    def step(timeout: float) -> None:
        items = empty(sum(counts), block.dtype)
        _gather(member, items, block, root, timeout)
        store_parts(blocks, items)

    return _start(member, options, blocks, step)


def gather_single(member: Member, whole: Tensor, block: Tensor, options: Options) -> Work:
    if _root(member, options) != member.rank:
        return gather(member, [], [block], options)
    _check_whole(member, whole, block)

    def step(timeout: float) -> None:
        items = dense(whole)
        _gather(member, items, block, member.rank, timeout)
        store(whole, items)

    return _start(member, options, [whole], step)


# Dealing out


def scatter(member: Member, outputs: list[Tensor], inputs: list[list[Tensor]], options: Options) -> Work:
    output, root = only(outputs), _root(member, options)
    blocks = list(_only_list(inputs)) if root == member.rank else []
    if root == member.rank:
        _blocks(member, blocks, output, are_even=True)

    def step(timeout: float) -> None:
        items, whole = dense(output), memory(joined(blocks, output.dtype)) if blocks else None
        member.group.scatter(memory(items), root, input=whole, timeout=timeout)
        store(output, items)

    return _start(member, options, [output], step)


def alltoall(member: Member, outputs: list[Tensor], inputs: list[Tensor], options: Options) -> Work:
    outputs, inputs = list(outputs), list(inputs)
    sent = _blocks(member, inputs)
    counts = _blocks(member, outputs, inputs[member.rank])

    def step(timeout: float) -> None:
        items, source = empty(sum(counts), inputs[0].dtype), joined(inputs, inputs[0].dtype)
        member.group.alltoall(memory(items), input=memory(source), counts=counts, input_counts=sent, timeout=timeout)
        store_parts(outputs, items)

    return _start(member, options, outputs, step)


def _split(member: Member, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    """The items for each rank, where `rows` divides the first dimension. With none, it is divided evenly."""
    length = len(tensor) if tensor.dim() else 1
    rows = rows or [length // member.size] * member.size
    if len(rows) != member.size or sum(rows) != length or min(rows) < 0:
        raise BadArgument(f"the split sizes {list(rows)} do not divide {length} rows among {member.size} ranks")
    return [count * tensor.shape[1:].numel() for count in rows]


def all_to_all_single(
    member: Member, output: Tensor, whole: Tensor, rows: Sequence[int], rows_sent: Sequence[int], options: Options
) -> Work:
    check(output, whole)
    counts, sent = _split(member, output, rows), _split(member, whole, rows_sent)

    def step(timeout: float) -> None:
        items = dense(output)
        source = apart(dense(whole), items)
        member.group.alltoall(memory(items), input=memory(source), counts=counts, input_counts=sent, timeout=timeout)
        store(output, items)

    return _start(member, options, [output], step)


ALL = (
    *(barrier, broadcast, allreduce, allreduce_coalesced, reduce),
    *(reduce_scatter, reduce_scatter_single, reduce_scatter_single_coalesced),
    *(allgather, allgather_coalesced, all_gather_single, all_gather_single_coalesced, gather, gather_single),
    *(scatter, alltoall, all_to_all_single),
)

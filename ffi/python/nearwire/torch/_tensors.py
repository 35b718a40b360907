"""Tensors as memory that nearwire can read and write. One that is not such memory already is copied."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .._base import Memory
from ._errors import BadArgument

# The types that nearwire can reduce. Any other travels as integers of its size, and is reduced in a wider one.
NUMBERS = {
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
}
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
NO_DISPATCH = Tensor.__torch_dispatch__


def check_device(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise BadArgument(
            f"it carries only CPU tensors, and this one is on {tensor.device}. Move it, or give its device a backend "
            'too, as in "cpu:nearwire,cuda:nccl", which needs PyTorch 2.14'
        )


def check(*tensors: Tensor) -> None:
    """They must also have one type."""
    for tensor in tensors:
        check_device(tensor)
        if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
            kind = "quantized" if tensor.is_quantized else "nested" if tensor.is_nested else tensor.layout
            raise BadArgument(f"it cannot carry this {kind} tensor. Only all_reduce takes a sparse one, in COO layout")
        if tensor.dtype is not tensors[0].dtype:
            raise BadArgument(f"the tensors have different types, {tensors[0].dtype} and {tensor.dtype}")


def only(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise BadArgument(f"the call takes one tensor from each rank, and not {len(tensors)}")
    check(tensors[0])
    return tensors[0]


def _is_dense(tensor: Tensor) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is NO_DISPATCH
    return is_plain and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def empty(shape: int | Sequence[int], dtype: torch.dtype) -> Tensor:
    # The program may have set another default device.
    return torch.empty(shape, dtype=dtype, device="cpu")


def type_to_reduce(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype in NUMBERS else torch.complex64 if dtype.is_complex else torch.float32


def dense(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The tensor itself if its memory holds its items in order, in that type. Otherwise a copy that does."""
    if _is_dense(tensor) and dtype in (None, tensor.dtype):
        return tensor
    return empty(tensor.shape, dtype or tensor.dtype).copy_(tensor.detach())


def joined(tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """A copy of the tensors' items, end to end."""
    whole = empty(sum(tensor.numel() for tensor in tensors), dtype)
    for tensor, part in zip(tensors, whole.split_with_sizes([tensor.numel() for tensor in tensors]), strict=True):
        part.view(tensor.shape).copy_(tensor.detach())
    return whole


def store(tensor: Tensor, items: Tensor) -> None:
    """Undoes `dense`."""
    if items is not tensor:
        # As when nearwire writes in place, autograd sees no change. A queue's thread is not in its caller's mode.
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(items.view(tensor.shape))


def store_parts(tensors: Sequence[Tensor], whole: Tensor) -> None:
    """Undoes `joined`."""
    for tensor, part in zip(tensors, whole.split_with_sizes([tensor.numel() for tensor in tensors]), strict=True):
        store(tensor, part)


def apart(source: Tensor, target: Tensor) -> Tensor:
    """The first of two dense tensors, or a copy if it overlaps the second."""
    offset = source.data_ptr() - target.data_ptr()
    return source.detach().clone() if -source.nbytes < offset < target.nbytes else source


def memory(tensor: Tensor) -> Memory:
    """A capsule, which is several times quicker to make than a call of `__dlpack__`. The tensor must be dense."""
    return to_dlpack(tensor if tensor.dtype in NUMBERS else tensor.detach().view(INTEGERS[tensor.itemsize]))

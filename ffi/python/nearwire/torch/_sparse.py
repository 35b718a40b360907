"""The sum of sparse tensors: every rank gathers all entries, and adds them up in the same order."""

import zlib

import torch
from torch import Tensor
from torch.distributed import DistBackendError

from ._member import Member
from ._tensors import dense, empty, memory


def allreduce(member: Member, tensor: Tensor, timeout: float) -> None:
    own = tensor.detach().coalesce()
    form = f"{own.dtype} of shape {tuple(own.shape)} with {own.sparse_dim()} sparse dimensions"
    heads = _gather(member, torch.tensor([[own._nnz(), zlib.crc32(form.encode())]], device="cpu"), None, timeout)
    counts, forms = heads.t().tolist()
    for rank, its_form in enumerate(forms):
        if its_form != forms[member.rank]:
            raise DistBackendError(f"{member.place}: its sparse tensor is {form}, but that of rank {rank} is not")
    indices, values = (_gather(member, rows, counts, timeout) for rows in (own.indices().t(), own.values()))
    total = torch.sparse_coo_tensor(indices.t(), values, own.shape, device="cpu", check_invariants=True).coalesce()
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(total)


def _gather(member: Member, rows: Tensor, counts: list[int] | None, timeout: float) -> Tensor:
    counts = counts or [len(rows)] * member.size
    whole, width = empty((sum(counts), *rows.shape[1:]), rows.dtype), rows.shape[1:].numel()
    items = [count * width for count in counts]
    member.group.allgather(memory(whole), input=memory(dense(rows)), counts=items, timeout=timeout)
    return whole

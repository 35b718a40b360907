"""The allreduces that DistributedDataParallel starts in a backward pass, and waits for at its end."""

import os
import sys
from types import FrameType

import torch

from ._member import Member
from ._work import Work

# How long such an allreduce may be held back, in seconds. It is a bound, since DDP may wait where this cannot see that.
LONGEST_HOLD = 0.5
CORES = os.cpu_count() or 1


def is_calling() -> bool:
    """DDP calls from C++, so no Python code lies between autograd's engine and this package."""
    if torch._C._current_graph_task_id() == -1:
        return False
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "_engine_run_backward"


def hold_for(member: Member) -> float:
    """On one node an allreduce is all copying. With no spare core, it would only take turns with the backward pass."""
    threads = torch.get_num_threads()
    is_oversubscribed = member.size * threads >= CORES or threads >= len(os.sched_getaffinity(0))
    return LONGEST_HOLD if member.is_one_node and is_oversubscribed else 0


def wait_after_backward(work: Work) -> None:
    """That is just before DDP waits in C++, where Ctrl-C would not get through, and an error would lose its class."""
    torch.autograd.Variable._execution_engine.queue_callback(work.wait)  # type: ignore[arg-type]

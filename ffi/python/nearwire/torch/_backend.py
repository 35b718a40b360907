"""The two classes through which PyTorch reaches nearwire.

A `ProcessGroup` serves a group that has no other backend. It is the only way in before PyTorch 2.14. Python also calls
it directly, which is quicker than the dispatcher and gives the caller the work itself. From a `Backend`, PyTorch makes
a wrapper of each work that has only `wait` and `get_future`. So that class serves where nothing else can: for the
dispatcher's operators, and beside another device's backend.
"""

import inspect
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d
from torch.autograd import profiler

from . import _collectives, _messages
from ._errors import BadArgument
from ._member import Member
from ._work import Work

eval_frame = torch._C._dynamo.eval_frame
CPU = torch.device("cpu")
HAS_BACKENDS = torch.__version__ >= "2.14.0.dev0"
OPTIONS = {kind for name, kind in vars(c10d).items() if name.endswith("Options")}
# Former names, which some callers and older versions use.
ALIASES = {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
    "gather_into_tensor": "gather_single",
    "allreduce_sparse": "allreduce",
    "recvAnysource": "recv_anysource",
}


class Front:
    """What both classes do besides the operations, which are added below."""

    member: Member
    # PyTorch's own versions of these, and of `options`, ask the subclass, and so recurse until the process crashes.
    supports_coalescing = supports_reconfigure = supports_shrinking = supports_splitting = False
    supports_time_estimate = supports_window = False

    @property
    def options(self) -> Any:
        return c10d.Backend.Options("nearwire", timedelta(seconds=self.member.timeout))

    def getBackendName(self) -> str:
        return "nearwire"

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """Any collective names all the ranks that it lacks. C++ passes its options, and Python a time-out."""
        options = c10d.BarrierOptions()
        options.asyncOp = False
        if timeout is not None:
            options.timeout = getattr(timeout, "timeout", timeout)
        _collectives.barrier(self.member, options)

    def set_timeout(self, timeout: timedelta) -> None:
        self.member.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        self.member.leave()

    def abort(self) -> None:
        self.member.abort()
        self.member.leave()


class Backend(Front, c10d.Backend):
    def __init__(self, member: Member) -> None:
        c10d.Backend.__init__(self, member.rank, member.size)
        self.member = member

    def split(self, store: c10d.Store, ranks: list[int], options: Any) -> "Backend":
        """A device mesh makes its groups in this way if the job is bound to a GPU."""
        parent = self.member
        if parent.rank not in ranks:
            # Gloo gives no backend here, but PyTorch crashes if Python gives None.
            raise BadArgument(f"a split must give each rank a group, and leaves out rank {parent.rank}. Use new_group")
        in_job = [parent.ranks[rank] for rank in ranks]
        return Backend(Member(store, ranks.index(parent.rank), in_job, options._timeout.total_seconds()))


class ProcessGroup(Front, c10d.ProcessGroup):
    def __init__(self, member: Member, store: c10d.Store) -> None:
        # In PyTorch 2.8, the constructor that takes a store cannot make a subclass. Later ones need it to split.
        c10d.ProcessGroup.__init__(self, *[store] * HAS_BACKENDS, member.rank, member.size)  # type: ignore[call-arg, arg-type]
        self.member, self._store, self._name, self._description = member, store, "", ""
        self._backend = Backend(member) if HAS_BACKENDS else None
        if self._backend:
            self._register_backend(CPU, self.BackendType.CUSTOM, self._backend)
            self._set_default_backend(self.BackendType.CUSTOM)

    # PyTorch keeps the following in a group's backends, and before 2.14 this one has none.

    _device_types = property(lambda _: [CPU])

    def _get_backend(self, device: torch.device) -> Any:
        if torch.device(device).type != "cpu":
            raise RuntimeError(f"nearwire is no backend for the device {device}")
        return self._backend or self

    def get_group_store(self) -> c10d.Store:
        return self._store

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def create(options: c10d._DistributedBackendOptions, _: object) -> Backend | ProcessGroup:
    ranks = list(options.global_ranks_in_group or range(options.group_size))
    member = Member(options.store, options.group_rank, ranks, options.timeout.total_seconds())
    # The group that PyTorch has begun is named after its accelerator's backend, if it is to have one.
    if HAS_BACKENDS and options.process_group and options.process_group._get_backend_name() != "custom":
        return Backend(member)
    return ProcessGroup(member, options.store)


class Overloads(threading.local):
    """PyTorch's short forms, such as `group.allreduce(tensor)`, fill in the options and call the full form."""

    started: list[Work] | None = None

    def call(self, overloads: Callable[..., Any], *args: Any, **keywords: Any) -> Work:
        outer, started = self.started, list[Work]()
        self.started = started
        try:
            overloads(*args, **keywords)
        finally:
            self.started = outer
        return started[-1]


_overloads = Overloads()


def _method(front: type[Front], name: str, operation: Callable[..., Work]) -> Callable[..., Work]:
    title, overloads = f"nearwire:{operation.__name__}", getattr(front, name, None)
    takes_options, is_wrapped = operation in _collectives.ALL, front is Backend

    def call(self: Front, *args: Any, **keywords: Any) -> Work:
        if "opts" in keywords:
            args = (*args, keywords.pop("opts"))
        if overloads and (keywords or (takes_options and not (args and type(args[-1]) in OPTIONS))):
            return _overloads.call(overloads, self, *args, **keywords)
        if profiler._is_profiler_enabled:
            with profiler.record_function(title):
                work = operation(self.member, *args)
        else:
            work = operation(self.member, *args)
        work.is_wrapped = is_wrapped
        if _overloads.started is not None:
            _overloads.started.append(work)
        return work

    return call


def _add_operations() -> None:
    operations = {operation.__name__: operation for operation in (*_collectives.ALL, *_messages.ALL)}
    for name in (*operations, *ALIASES):
        for front in (Backend, ProcessGroup):
            setattr(front, name, _method(front, name, operations[ALIASES.get(name, name)]))


def _hide_from_compiler(*classes: type) -> None:
    """`torch.compile` would try to compile any Python that its code calls. `torch.compiler.disable` is slow to load."""
    skip = eval_frame._FrameAction.SKIP
    for method in (method for kind in classes for method in vars(kind).values() if inspect.isfunction(method)):
        eval_frame.set_code_exec_strategy(method.__code__, eval_frame._FrameExecStrategy(skip, skip))


_add_operations()
_hide_from_compiler(Front, Backend, ProcessGroup, Work, *Work.__subclasses__())

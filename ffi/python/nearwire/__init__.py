"""Tagged messages between processes: through shared memory on one node, and over RDMA or TCP between nodes.

    with nearwire.Endpoint() as endpoint:
        peer = endpoint.connect(address)
        endpoint.send(peer, array, tag=1)
        weights = endpoint.recv_object(peer, tag=2, timeout=5)

`Job.from_env()` finds the other ranks that a launcher has started, and `nearwire.aio` has the same calls for asyncio.
"""

from . import _arrays, _process  # noqa: F401
from ._base import Settings
from ._endpoint import Endpoint, Message
from ._errors import (
    Declined,
    Denied,
    EndpointClosed,
    Error,
    GroupError,
    InvalidInput,
    PeerClosed,
    PeerDied,
    PeerDisconnected,
    PeerError,
    RemoteError,
    ResourceError,
    Timeout,
    TooLarge,
    Truncated,
)
from ._group import Group
from ._job import Job
from ._native import Address, Buffer, Event, Filter, IncomingCall, Peer, Route, Status, Tag, __version__
from ._region import Region, RemoteRegion
from ._request import Request, wait_any

__all__ = [
    "Address",
    "Buffer",
    "Declined",
    "Denied",
    "Endpoint",
    "EndpointClosed",
    "Error",
    "Event",
    "Filter",
    "Group",
    "GroupError",
    "IncomingCall",
    "InvalidInput",
    "Job",
    "Message",
    "Peer",
    "PeerClosed",
    "PeerDied",
    "PeerDisconnected",
    "PeerError",
    "Region",
    "RemoteError",
    "RemoteRegion",
    "Request",
    "ResourceError",
    "Route",
    "Settings",
    "Status",
    "Tag",
    "Timeout",
    "TooLarge",
    "Truncated",
    "__version__",
    "wait_any",
]

# So that tracebacks, `help` and pickles give the public names.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("nearwire._"):
        globals()[_name].__module__ = __name__

_process.install()

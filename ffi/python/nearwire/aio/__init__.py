"""nearwire for asyncio: the same calls, awaited.

    async with nearwire.aio.Endpoint() as endpoint:
        peer = await endpoint.connect(address)
        await endpoint.send_object(peer, weights)

Any call may be cancelled. A receive takes its message only as it returns, so none is lost or reordered.
"""

from ._endpoint import Endpoint, Message
from ._group import Group
from ._job import Job
from ._region import Region, RemoteRegion

__all__ = ["Endpoint", "Group", "Job", "Message", "Region", "RemoteRegion"]

for _name in __all__:
    globals()[_name].__module__ = __name__

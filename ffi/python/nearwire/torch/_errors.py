"""nearwire's failures as PyTorch's."""

from torch.distributed import DistBackendError, DistNetworkError

from .._errors import Error, InvalidInput, PeerError, Timeout


class BadArgument(ValueError, RuntimeError):
    """Gloo raises the second kind for these, and NCCL the first."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"nearwire: {problem}")

    def __reduce__(self) -> tuple[type[ValueError], tuple[str]]:
        return ValueError, (str(self),)


def translate(error: Error, place: str) -> RuntimeError:
    if isinstance(error, InvalidInput):
        return BadArgument(str(error))
    if isinstance(error, Timeout):
        return DistBackendError(f"{place}: {error}. If a rank is only slow, raise the timeout of the process group")
    return (DistNetworkError if isinstance(error, PeerError) else DistBackendError)(f"{place}: {error}")


def listed(ranks: list[int], most: int = 16) -> str:
    more = f" and {len(ranks) - most} more" if len(ranks) > most else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:most]))}{more}"

"""NumPy's views of nearwire's memory. Nothing else in the package needs NumPy."""

import math
from collections.abc import Sequence
from typing import Any

from ._errors import make
from ._native import Buffer


def array_of(buffer: Buffer, dtype: object, shape: int | Sequence[int] | None, offset: int) -> object:
    import numpy

    kind: Any = numpy.uint8 if dtype is None else dtype
    extents = (-1,) if shape is None else tuple(numpy.ravel(shape).tolist())
    count = -1 if -1 in extents else math.prod(extents)
    try:
        # Unlike `ndarray`, `frombuffer` refuses a dtype that has pointers.
        return numpy.frombuffer(memoryview(buffer), kind, count, offset).reshape(extents)
    except ValueError as error:
        raise make("invalid_input", f"{len(buffer)} bytes hold no such array at the offset {offset}: {error}") from None

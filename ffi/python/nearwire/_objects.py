"""Objects as messages: a pickle, and after it the arrays that it left out. docs/formats.md gives the bytes."""

import copyreg
import io
import pickle
import struct
import sys
from typing import Any

from ._errors import make
from ._native import Buffer, as_writable

MAGIC = b"\x93NWOBJ\x00\x01"
HEADER = struct.Struct("<8sQQ")
ALIGNMENT = 64
# Shorter arrays stay in the pickle, and shorter messages are cheaper to join than to send in parts.
SHORTEST_OUT_OF_BAND = 1024
LONGEST_JOINED = 16 << 10


def _reduce_array(array: Any) -> Any:
    dtype, flags = array.dtype, array.flags
    reduced: Any
    if dtype.isbuiltin == 1 and dtype.kind in "biufc" and flags.c_contiguous:
        # NumPy's own way takes three times as long, most of it for the dtype.
        reduced = type(array), (array.shape, dtype.char, pickle.PickleBuffer(array))
    else:
        reduced = array.__reduce_ex__(5)
    return reduced if flags.writeable else (reduced[0], tuple(map(_unmarked, reduced[1])), *reduced[2:])


def _unmarked(argument: object) -> object:
    """Pickle would mark a read-only buffer, so that the receiver could not write its own copy."""
    return pickle.PickleBuffer(as_writable(argument.raw())) if isinstance(argument, pickle.PickleBuffer) else argument


def dump_parts(value: object) -> list[bytes | memoryview]:
    """The parts of the message, which view the value's arrays and do not copy them."""
    arrays: list[memoryview] = []
    file = io.BytesIO()

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if len(array := buffer.raw()) < SHORTEST_OUT_OF_BAND:
            return True
        arrays.append(array)
        return False

    pickler = pickle.Pickler(file, 5, buffer_callback=stays_in_band)
    if ndarray := getattr(sys.modules.get("numpy"), "ndarray", None):
        pickler.dispatch_table = {ndarray: _reduce_array, **copyreg.dispatch_table}
    pickler.dump(value)
    pickled = file.getvalue()

    header = HEADER.pack(MAGIC, len(pickled), len(arrays))
    if arrays:
        header += struct.pack(f"<{len(arrays)}Q", *map(len, arrays))
    parts: list[bytes | memoryview] = [header, pickled]
    end = len(header) + len(pickled)
    for array in arrays:
        padding = -end % ALIGNMENT
        parts += bytes(padding), array
        end += padding + len(array)
    return [b"".join(parts)] if end <= LONGEST_JOINED else parts


def dumps(value: object) -> bytes:
    return b"".join(dump_parts(value))


def loads(message: Buffer | bytearray) -> Any:
    """Whatever this raises has the message as its `data`, as that has been taken and would otherwise be lost."""
    try:
        view = memoryview(message)
        pickled, arrays = _split(memoryview(bytearray(view)) if view.readonly else view)
        return pickle.loads(pickled, buffers=arrays)
    except Exception as error:
        vars(error).setdefault("data", message)
        raise


def _split(view: memoryview) -> tuple[memoryview, list[memoryview]]:
    magic, length, count = HEADER.unpack_from(view) if len(view) >= HEADER.size else (b"", 0, 0)
    start = HEADER.size + 8 * count
    end, arrays = start + length, []
    pickled = view[start:end]
    if magic == MAGIC and count and end <= len(view):
        for size in struct.unpack_from(f"<{count}Q", view, HEADER.size):
            end += -end % ALIGNMENT + size
            arrays.append(view[end - size : end])
    if magic != MAGIC or end != len(view):
        raise make("invalid_input", f"this message of {len(view)} bytes is no object. Receive it with `recv`")
    return pickled, arrays

"""Arrays and batches as compressed, checksummed bytes, for the journal, ledger and snapshots.

The format is MessagePack inside a Zstandard frame. It holds data only: the reader names the type.
"""

import ast
from functools import lru_cache
from typing import Any, TypeVar, get_origin

import msgspec
import numpy as np
import zstandard
from numpy.lib.format import descr_to_dtype, dtype_to_descr

Value = TypeVar("Value")


class DamagedError(ValueError):
    """The bytes are not what `pack` made."""


def pack(value: object) -> bytes:
    plain = msgspec.msgpack.encode(value, enc_hook=_encode_array)
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(plain)


def unpack(data: bytes, kind: type[Value]) -> Value:
    try:
        return msgspec.msgpack.decode(zstandard.decompress(data), type=kind, dec_hook=_decode_array)
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise DamagedError(str(error)) from error


def _encode_array(array: Any) -> object:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return _describe(array.dtype), array.shape, data


def _decode_array(kind: type, packed: Any) -> object:
    if (get_origin(kind) or kind) is not np.ndarray:
        raise NotImplementedError(kind)
    description, shape, data = packed
    return np.frombuffer(bytearray(data), _dtype(description)).reshape(shape)


@lru_cache
def _describe(dtype: np.dtype[Any]) -> str:
    return repr(dtype_to_descr(dtype))


@lru_cache
def _dtype(description: str) -> np.dtype[Any]:
    fields = ast.literal_eval(description)
    if isinstance(fields, str):
        return np.dtype(fields)
    dtype = descr_to_dtype(fields)
    # Alignment is part of the type that kernels were compiled for.
    return np.dtype([(name, dtype[name]) for name in dtype.names or ()], align=True)

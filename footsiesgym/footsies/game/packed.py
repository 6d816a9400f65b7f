"""Serializes a message's repeated fields directly from an array, and parses them into it.

Building a protobuf message would take far longer than stepping the envs. The bytes are identical to
those that protobuf writes.
"""

from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from footsiesgym.kernels import inline_kernel, no_alloc_kernel

MAX_VARINT_BYTES = 10
LENGTH_DELIMITED = 2


class PackedFields:
    """A serializer and parser of the repeated fields of `message`, bound to one array.

    Args:
        words: int32 [block, field, lane], in the message's field order, with floats as their bits.
        count: the number of values in each field.
    """

    def __init__(self, message: Any, words: np.ndarray, count: int) -> None:
        fields = [field for field in message.DESCRIPTOR.fields if field.is_repeated]
        assert words.shape[1] == len(fields)
        assert count <= words[:, 0].size
        keys = np.array([field.number << 3 | LENGTH_DELIMITED for field in fields])
        is_float = np.array([field.type == field.TYPE_FLOAT for field in fields])
        self._message, self._layout = message, (words, count, keys, is_float)
        self._buffer = np.empty(len(fields) * (count + 2) * MAX_VARINT_BYTES, np.uint8)

    def write(self) -> bytes:
        """Return the array as a serialized message."""
        size = _write_fields(*self._layout, self._buffer)
        return self._buffer[:size].tobytes()

    def read(self, content: bytes) -> bool:
        """Parse `content` into the array. Return False if it is corrupt or has the wrong counts."""
        if _read_fields(*self._layout, np.frombuffer(content, np.uint8)):
            return True
        # Protobuf allows a sender to reorder, split or unpack fields, and to add others.
        try:
            parsed = self._message.FromString(content)
        except DecodeError:
            return False
        parsed.DiscardUnknownFields()
        return _read_fields(*self._layout, np.frombuffer(parsed.SerializeToString(), np.uint8))


@no_alloc_kernel
def _write_fields(
    words: np.ndarray, count: int, keys: np.ndarray, is_float: np.ndarray, out: np.ndarray
) -> int:
    offset, lanes = 0, words.shape[2]
    for field in range(len(keys)):
        size = 4 * count if is_float[field] else _count_varint_bytes(words, field, count)
        offset = _write_varint(out, _write_varint(out, offset, keys[field]), size)
        for block, start in enumerate(range(0, count, lanes)):
            values = words[block, field, : count - start]
            if is_float[field]:
                offset += _write_floats(out[offset:], values)
            elif size == count:
                offset += _copy_single_bytes(out[offset:], values)
            else:
                for value in values:
                    offset = _write_varint(out, offset, value)
    return offset


@inline_kernel
def _count_varint_bytes(words: np.ndarray, field: int, count: int) -> int:
    total, lanes = 0, words.shape[2]
    for block, start in enumerate(range(0, count, lanes)):
        for lane in range(min(lanes, count - start)):
            value = words[block, field, lane]
            size = 1 + (value >= 2**7) + (value >= 2**14) + (value >= 2**21) + (value >= 2**28)
            total += MAX_VARINT_BYTES if value < 0 else size
    return total


@inline_kernel
def _write_varint(out: np.ndarray, offset: int, value: int) -> int:
    """Write 7 bits per byte, lowest first (all 64 if negative), and return the next offset."""
    remaining = np.uint64(np.int64(value))
    while remaining >= np.uint64(0x80):
        out[np.uint64(offset)] = remaining | np.uint64(0x80)
        remaining >>= np.uint64(7)
        offset += 1
    out[np.uint64(offset)] = remaining
    return offset + 1


@inline_kernel
def _copy_single_bytes(out: np.ndarray, values: np.ndarray) -> int:
    """Copy `values`, each below 128 and so its own varint, and return their count."""
    for lane in range(len(values)):
        out[lane] = values[lane]
    return len(values)


@inline_kernel
def _write_floats(out: np.ndarray, bits: np.ndarray) -> int:
    for lane in range(len(bits)):
        for byte in range(4):
            out[4 * lane + byte] = bits[lane] >> 8 * byte
    return 4 * len(bits)


@no_alloc_kernel
def _read_fields(
    words: np.ndarray, count: int, keys: np.ndarray, is_float: np.ndarray, content: np.ndarray
) -> bool:
    """Return whether `content` has the layout that `_write_fields` writes, within its bounds."""
    offset = 0
    for field in range(len(keys)):
        key, offset = _read_varint(content, offset)
        size, offset = _read_varint(content, offset)
        if key != keys[field] or not 0 <= size <= len(content) - offset:
            return False
        if not _read_values(content[offset : offset + size], words, field, count, is_float[field]):
            return False
        offset += size
    return offset == len(content)


@inline_kernel
def _read_values(
    packed: np.ndarray, words: np.ndarray, field: int, count: int, is_float: bool
) -> bool:
    if is_float and len(packed) != 4 * count:
        return False
    is_single_byte = len(packed) == count and _reduce_or(packed) < 0x80
    offset, lanes = 0, words.shape[2]
    for block, start in enumerate(range(0, count, lanes)):
        values = words[block, field, : count - start]
        if is_float:
            offset += _read_floats(packed[offset:], values)
        elif is_single_byte:
            offset += _copy_single_bytes(values, packed[offset : offset + len(values)])
        else:
            for lane in range(len(values)):
                values[lane], offset = _read_varint(packed, offset)
    return offset == len(packed)


@inline_kernel
def _read_varint(content: np.ndarray, offset: int) -> tuple[int, int]:
    """Return the value and the next offset, which is past the end if the varint is truncated."""
    value = 0
    for shift in range(0, 7 * MAX_VARINT_BYTES, 7):
        if offset >= len(content):
            break
        byte = np.int64(content[np.uint64(offset)])
        value |= int(byte & 0x7F) << shift
        offset += 1
        if byte < 0x80:
            return value, offset
    return 0, len(content) + 1


@inline_kernel
def _reduce_or(packed: np.ndarray) -> int:
    bits = np.uint8(0)
    for offset in range(len(packed)):
        bits |= packed[offset]
    return int(bits)


@inline_kernel
def _read_floats(packed: np.ndarray, bits: np.ndarray) -> int:
    for lane in range(len(bits)):
        word = np.int32(0)
        for byte in range(4):
            word |= np.int32(np.int32(packed[4 * lane + byte]) << 8 * byte)
        bits[lane] = word
    return 4 * len(bits)

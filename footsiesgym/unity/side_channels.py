"""ML-Agents side channels. Each record is a UUID, a length and a payload, all little-endian."""

import math
import struct
import uuid
from collections.abc import Iterator, Mapping

from footsiesgym.errors import ServerError

ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
RESOLUTION, QUALITY, TIME_SCALE, TARGET_FRAME_RATE, CAPTURE_FRAME_RATE = range(5)
FLOAT_PARAMETER = 0
UNLIMITED_FPS, CAPTURE_FPS = -1, 60
HEADER = struct.Struct("<16si")


def encode_engine_config(width: int, height: int, quality: int, time_scale: float) -> bytes:
    """Encode the engine config. A `time_scale` above 1 uncaps rendering and fixes frame time."""
    payloads = [
        struct.pack("<iii", RESOLUTION, width, height),
        struct.pack("<ii", QUALITY, quality),
        struct.pack("<if", TIME_SCALE, time_scale),
    ]
    if time_scale > 1:
        payloads.append(struct.pack("<ii", TARGET_FRAME_RATE, UNLIMITED_FPS))
        payloads.append(struct.pack("<ii", CAPTURE_FRAME_RATE, CAPTURE_FPS))
    return b"".join(encode_record(ENGINE, payload) for payload in payloads)


def encode_parameters(parameters: Mapping[str, float]) -> bytes:
    """Encode one record for each environment parameter."""
    return b"".join(
        encode_record(PARAMETERS, encode_string(key) + struct.pack("<if", FLOAT_PARAMETER, value))
        for key, value in parameters.items()
    )


def read_stats(data: bytes) -> dict[str, float]:
    """Return each statistic's last value, unless JSON cannot represent it. Skip other channels."""
    try:
        payloads = (payload for channel, payload in decode_records(data) if channel == STATS)
        stats = map(decode_string, payloads)
        values = {key: struct.unpack_from("<f", remainder)[0] for key, remainder in stats}
    except (struct.error, ValueError) as error:
        raise ServerError(f"The Unity player's side channel is corrupt: {error}.") from None
    return {key: value for key, value in values.items() if math.isfinite(value)}


def encode_record(channel: bytes, payload: bytes) -> bytes:
    """Prefix `payload` with the UUID `channel` and its length."""
    return HEADER.pack(channel, len(payload)) + payload


def decode_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the channel UUID and the payload of each record."""
    offset = 0
    while offset < len(data):
        channel, size = HEADER.unpack_from(data, offset)
        start, offset = offset + HEADER.size, offset + HEADER.size + size
        if not start <= offset <= len(data):
            raise ValueError(f"a record has the invalid length {size}")
        yield channel, data[start:offset]


def encode_string(string: str) -> bytes:
    """Encode `string` as ASCII, after its length."""
    return struct.pack("<i", len(string)) + string.encode("ascii")


def decode_string(payload: bytes) -> tuple[str, bytes]:
    """Return the string at the start of `payload`, and the remaining bytes."""
    (size,) = struct.unpack_from("<i", payload)
    if size < 0:
        raise ValueError(f"a string has the invalid length {size}")
    return payload[4 : 4 + size].decode("ascii"), payload[4 + size :]

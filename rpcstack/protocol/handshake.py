"""Opening a session: each side sends a code, a length and `ROLE:KEY[ -OPTION=VALUE]...`."""

import math
import re
from typing import NamedTuple

from rpcstack.protocol import limits
from rpcstack.protocol.framing import I32, ProtocolError, frame

ACCEPTED = I32.pack(0xFF271)
DUPLICATE_KEY = I32.pack(0xFF272)
WRONG_KEY = I32.pack(0xFF273)

_NAME_CHARACTERS = 64
_OPTION = re.compile(r"\s+-(\w+)=(\S*)")


class Greeting(NamedTuple):
    """What each side says as a session opens."""

    role: str
    key: str
    limit_s: float | None = None
    device: str | None = None  # Our server's name, which TVM's proxy passes on to its client.


def whole_limit(limit_s: float | None) -> int | None:
    """The limit as every server can take it. TVM's C++ server aborts on "2.5", and on "10.0"."""
    if limit_s is not None and not limit_s >= 0:
        raise ValueError(f"a session's limit cannot be {limit_s} s")
    if not limit_s or limit_s == math.inf:
        return None
    return min(math.ceil(limit_s), limits.SESSION_S)


def encode(greeting: Greeting) -> bytes:
    text = f"{greeting.role}:{greeting.key}"
    if greeting.limit_s is not None:
        text += f" -timeout={whole_limit(greeting.limit_s) or 0}"
    if greeting.device and greeting.key:  # Or TVM's proxy would take it for the key.
        text += f" -device={_plain(greeting.device)}"
    return ACCEPTED + frame(I32, text.encode())


def decode_length(data: bytes) -> int:
    length: int = I32.unpack(data)[0]
    if not 0 <= length <= limits.GREETING_BYTES:
        raise ProtocolError(f"a key of {length} bytes is outside 0 to {limits.GREETING_BYTES}")
    return length


def decode(data: bytes) -> Greeting:
    parts = _OPTION.split(data.decode(errors="replace"))
    texts, names, values = parts[::3], parts[1::3], parts[2::3]
    role, _, key = "".join(texts).rstrip().partition(":")
    options = dict(zip(names, values, strict=True))
    timeout, device = options.get("timeout", "0"), _plain(options.get("device", ""))
    try:
        limit_s = float(timeout)
    except ValueError:
        limit_s = math.nan
    if not limit_s >= 0:
        raise ProtocolError(f"-timeout={timeout} is not a number of seconds")
    # To TVM's client, zero means no limit.
    return Greeting(role, key, limit_s if 0 < limit_s < math.inf else None, device or None)


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", name[-_NAME_CHARACTERS:])

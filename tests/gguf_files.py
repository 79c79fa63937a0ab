"""Write GGUF headers over sparse data."""

import math
import struct
from pathlib import Path

_SCALARS = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}


def _string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value):
    if isinstance(value, str):
        return struct.pack("<I", 8) + _string(value)
    if isinstance(value, list):
        return (
            struct.pack("<I", 9)
            + _value(value[0])[:4]
            + struct.pack("<Q", len(value))
            + b"".join(_value(item)[4:] for item in value)
        )
    kind, code = _SCALARS[type(value)]
    return struct.pack(f"<I{code}", kind, value)


def write_gguf(path, architecture, keys, shapes, general=None):
    """Every tensor is 16-bit. `keys` are the architecture's own, and `shapes` are outermost first."""
    fields = {"general.architecture": architecture, **(general or {})}
    fields |= {f"{architecture}.{key}": value for key, value in keys.items() if value is not None}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(fields))
    header += b"".join(_string(key) + _value(value) for key, value in fields.items())
    end = 0
    for name, shape in shapes.items():
        header += _string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), 1, end)
        end += math.ceil(math.prod(shape) / 16) * 32
    with Path(path).open("wb") as stream:
        stream.write(header)
        stream.truncate(len(header) + 32 + end)
    return path

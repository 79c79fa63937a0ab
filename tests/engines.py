"""Write synthetic TensorRT files, in the layout that docs/tensorrt.md describes."""

import json
import struct
from pathlib import Path

CLOSE = b"\xe0\x7f"
CONV = {
    "ParameterType": "Convolution",
    "Kernel": [3, 3],
    "OutMaps": 16,
    "Groups": 1,
    "Weights": {"Type": "Half", "Count": 432},
    "Bias": {"Type": "Half", "Count": 16},
    "TacticName": "sm80_xmma_fprop_implicit_gemm_f16f16",
}
LAYERS = [
    ("Reformatting CopyNode for Input Tensor 0 to conv", "images", "half", {"ParameterType": "Reformat"}),
    ("conv + relu", "half", "scores", CONV),
]


def token(tag, code="", *values):
    return bytes([tag]) + b"\x80\x01\x00" + struct.pack(f"<{code}", *values)


def array(tag, count, payload=b""):
    return b"\x01\x80" + token(tag, "Q", count) + payload


def string(text):
    return token(0x18, "Q", len(text)) + array(12, len(text), text.encode())


def longs(values):
    return array(9, len(values), struct.pack(f"<{len(values)}q", *values))


def dims(values):
    return token(0xEA) + token(7, "i", len(values)) + longs(values) + CLOSE


def engine_bytes(batch=1, profile=None, version=(10, 15, 1, 29), capability=(8, 6), parameters=True):
    """A reformat and a convolution, built on an RTX 3060."""
    tensors = {"images": (0, (batch, 3, 8, 8)), "half": (1, (batch, 3, 8, 8)), "scores": (1, (batch, 16, 8, 8))}
    body = b"ptrt" + bytes(16) + b"".join(token(2, "B", part) for part in version) + token(0xD2) + token(7, "i", 0)
    body += token(9, "q", 12_496_666_624) + token(8, "Q", 2**21) * 2
    body += b"".join(
        token(7, "i", n) for n in (1807000, 7501000, 192, 49152, 102400, 28, 0, 1024, 1024, *capability, 512)
    )
    body += token(10, "B", 0) * 4 + string("net")
    for name, (dtype, shape) in tensors.items():
        body += string(name) + token(0x37) + token(3, "B", 0) + token(0x0E) + token(7, "i", dtype) + token(3, "B", 0)
        body += longs([0] * 8) + token(7, "i", 0) + CLOSE + dims(shape)
        if name != "half":
            mode = int(name == "scores")
            body += token(0x24) + token(7, "i", 0) + token(0x53) + token(7, "i", mode) + token(6, "I", mode)
    table, offsets = b"", [0]
    for name, source, target, fields in LAYERS:
        for port in (source, target):
            body += token(8, "Q", 1) + array(0x69, 1) + string(port) + dims([0] * 4) + dims(tensors[port][1])
            body += token(0x4C) + token(10, "B", 0) + CLOSE * 2
        body += string(name) + string("") + token(0x0F) + token(7, "i", -(2**31) + 6) + bytes(40)
        table += "".join(f"{k}\0{v if isinstance(v, str) else json.dumps(v)}\0" for k, v in fields.items()).encode()
        offsets.append(len(table))
    body += token(0xA0) + array(12, len(table), table) + longs(offsets) + CLOSE if parameters else b""
    if profile:
        body += array(0xEA, 3, b"".join(dims((size, 3, 8, 8))[4:] for size in profile))
    body += bytes(32)
    header = b"ftrt" + struct.pack("<IQQ4B4s", 0, 1, 56 + len(body), *version, b"rtrt")
    return header + struct.pack("<4s4xQQ", b"NGNE", 56, len(body)) + body


def write_engine(path="model.engine", **settings):
    Path(path).write_bytes(engine_bytes(**settings))
    return Path(path)


def port(name, shape, layout="Row major linear FP16 format"):
    return {"Name": name, "Dimensions": list(shape), "Format/Datatype": layout}


def layer(name, inputs, outputs, **fields):
    return {"Name": name, "Inputs": inputs, "Outputs": outputs, **fields}


def write_json(document, path="model.layers.json"):
    Path(path).write_text(json.dumps(document))
    return Path(path)


def write_profile(times, path="model.profile.json"):
    return write_json([{"count": 10}, *({"name": n, "timeMs": 10 * ms, "averageMs": ms} for n, ms in times)], path)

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


def gpu(capability=(8, 6), sms=28, memory=12_496_666_624, clocks=(1807000, 7501000), bus=192, integrated=0):
    """By default, an RTX 3060."""
    return {"capability": capability, "sms": sms, "memory": memory, "clocks": clocks, "bus": bus, "shared": integrated}


def _ints(*values):
    return b"".join(token(7, "i", value) for value in values)


def _device(version, card):
    level = token(0xD2) + _ints(0) if version >= (8, 6) else b""
    memory, cache = token(9, "q", card["memory"]), token(8, "Q", 2**21)
    if version >= (10, 9):
        sizes = _ints(*card["clocks"], card["bus"], 49152, 102400, card["sms"], card["shared"], 1024, 1024)
        return level + memory + cache * 2 + sizes + _ints(*card["capability"], 512)
    block = level + _ints(*card["capability"], *card["clocks"], card["bus"]) + cache * (2 if version >= (8, 5) else 1)
    block += _ints(49152, 102400, 512, card["sms"]) + token(10, "B", card["shared"]) + _ints(1024, 2**31 - 1, 9, 9)
    return block + (_ints(1024) if version >= (10, 0) else b"") + memory


def _port(name, shape, is_scaled):
    scale = token(0x65) + _ints(0) + token(9, "q", 3) + token(0x4B) + token(9, "q", 0) * 2 + CLOSE * 2
    scales = scale * 2 if is_scaled else b""
    return string(name) + dims([0] * len(shape)) + dims(shape) + token(0x4C) + token(10, "B", is_scaled) + scales


def sizes_array(values):
    return array(8, len(values), struct.pack(f"<{len(values)}Q", *values))


def formulas(constants, instructions):
    """For an engine whose first binding is an image, with its sizes in the registers after the constants."""
    words = [word for code, result, *operands in instructions for word in [(code, result), *((0, n) for n in operands)]]
    program = b"".join(token(0x85) + token(2, "B", code) + token(6, "I", number) + CLOSE for code, number in words)
    values = array(0xA5, len(constants), struct.pack(f"<{len(constants)}q", *constants))
    image = _ints(0) + token(10, "B", 0) + token(10, "B", 1) + _ints(4, len(constants)) + CLOSE
    tail = _ints(len(constants)) + array(0x18, 0) + token(10, "B", 0) + array(0x87, 1, image)
    return array(0x86, len(words), program) + array(7, 0) + CLOSE + _ints(0) + values + tail


SETTINGS = token(0x5E) + bytes(36)  # how the record of most layers goes on
BLANK = token(8, "Q", 0) + CLOSE + bytes(26)
PLUGIN = token(0x6A) + _ints(8502) + string("Mish_TRT") + string("1") + string("")
MYELIN = array(3, 26, b"NLYM" + bytes(22))


def assembled(tensors, inputs, outputs, layers, version=(10, 15, 1, 29), card=None, **parts):
    """`tensors` maps names to a dtype's code and dims. A layer is a name, inputs, outputs, fields and a record."""
    body = b"ptrt" + bytes(16) + b"".join(token(2, "B", part) for part in version) + _device(version, card or gpu())
    body += CLOSE + _ints(parts.get("largest_batch", 1)) + token(10, "B", 0) * 4 + token(0x34) + _ints(0)
    body += string("net")
    if blocks := parts.get("blocks"):
        body += sizes_array(blocks) + token(6, "I", 8) + array(1, 1, sizes_array(blocks))
    bindings = [*inputs, *outputs]
    for name, (dtype, shape) in tensors.items():
        body += string(name) + token(0x37) + token(3, "B", 0) + token(0x0E) + _ints(dtype) + token(3, "B", 0)
        body += longs([0] * 8) + _ints(0) + CLOSE + dims(shape)
        if name in bindings:
            body += token(0x24) + _ints(0) + token(0x53) + _ints(name in outputs) + token(6, "I", bindings.index(name))
    table, offsets = b"", [0]
    for name, sources, targets, fields, record in layers:
        for ports in (sources, targets):
            body += token(8, "Q", len(ports)) + array(0x69, len(ports))
            body += b"".join(_port(port, tensors[port][1], tensors[port][0] == 2) + CLOSE * 2 for port in ports)
        body += string(name) + string("") + token(0x0F) + _ints(-(2**31) + 6) + record
        table += "".join(f"{k}\0{v if isinstance(v, str) else json.dumps(v)}\0" for k, v in fields.items()).encode()
        offsets.append(len(table))
    if activations := parts.get("activations"):
        body += sizes_array([activations]) + token(8, "Q", activations) + token(9, "q", len(layers)) + string("x")
    body += parts.get("formulas", b"")
    if parts.get("parameters", True):
        body += token(0xA0) + array(12, len(table), table) + longs(offsets) + CLOSE
    for shapes in parts.get("profile", ()):
        body += array(0xEA, 3, b"".join(dims(shape)[4:] for shape in shapes))
    body += bytes(32)
    header = b"ftrt" + struct.pack("<IQQ4B4s", 0, 1, 56 + len(body), *version, b"rtrt")
    return header + struct.pack("<4s4xQQ", b"NGNE", 56, len(body)) + body


def engine_bytes(batch=1, profile=None, capability=(8, 6), dtype=1, **settings):
    """A reformat and a convolution."""
    tensors = {"images": (0, (batch, 3, 8, 8)), "half": (dtype, (batch, 3, 8, 8)), "scores": (1, (batch, 16, 8, 8))}
    layers = [(name, [source], [target], fields, SETTINGS) for name, source, target, fields in LAYERS]
    shapes = [[(size, 3, 8, 8) for size in profile]] if profile else []
    return assembled(tensors, ["images"], ["scores"], layers, profile=shapes, **{"card": gpu(capability), **settings})


def window(stride, padding, mode="kEXPLICIT_ROUND_DOWN"):
    return {"Stride": [stride] * 2, "PrePadding": [padding] * 2, "PostPadding": [padding] * 2, "PaddingMode": mode}


def dynamic_engine_bytes(halving=8, **settings):
    """An int8 convolution, a pool, a reshape, a Myelin region that doubles the sides, and another convolution."""
    tensors = {
        "images": (2, (1, 3, -7, -8)),
        "wide": (2, (1, 16, -7, -8)),
        "pooled": (1, (1, 16, -9, -10)),
        "rows": (1, (1, 16, -20)),
        "doubled": (1, (1, 3, -11, -12)),
        "scores": (1, (1, 16, -11, -12)),
    }
    pool = {"ParameterType": "Pooling", "WindowSize": [2, 2], **window(2, 0, "kEXPLICIT_ROUND_UP")}
    layers = [
        ("first", ["images"], ["wide"], CONV | window(1, 1), SETTINGS),
        ("pool", ["wide"], ["pooled"], pool, SETTINGS),
        ("flatten", ["pooled"], ["rows"], {}, BLANK),
        ("grow", ["rows"], ["doubled"], {}, MYELIN),
        ("last", ["doubled"], ["scores"], CONV | window(1, 1), SETTINGS),
    ]
    # Registers 0 to 2 are constants, and 5 and 6 the height and width.
    program = formulas([0, 1, 2], [(halving, 7, 5, 2), (halving, 8, 6, 2), (17, 9, 7, 2, 0), (12, 10, 8, 2)])
    parts = {"formulas": program, "profile": [[(1, 3, 8, 8), (1, 3, 16, 32), (1, 3, 64, 64)]], "activations": 2**20}
    return assembled(tensors, ["images"], ["scores"], layers, **(parts | settings))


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

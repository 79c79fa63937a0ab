"""A layer's own record in an engine: its input and output ports, its name, and the start of what runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from haoline_analysis.formats.tensorrt import stream
from haoline_analysis.formats.tensorrt.layers import MYELIN, Layer, Tensor
from haoline_analysis.formats.tensorrt.stream import BOOL, CLOSE, I32, LIST, OPEN, U64, String, pattern

_RUNNER = pattern(OPEN, I32, rb"..\x00\x80")
_PORTS = pattern(U64, b"(.{8})", LIST, OPEN, rb"\1")
_PORTS_BYTES = 26
_NO_PORTS = pattern(U64, rb"\x00{8}")  # only the count
_NO_PORTS_BYTES = 12
_IS_SCALED = pattern(OPEN, BOOL, rb"([\x00\x01])")
_CLOSERS = pattern(b"(?:", CLOSE, b"){1,2}")
_DATA = pattern(OPEN, b"|", LIST)
_PLUGIN = pattern(OPEN, I32, b".{4}")
_MYELIN_PROGRAM = pattern(b"(?:", LIST, OPEN, b".{8}){1,2}NLYM")


class LayerRecords:
    """Records are found by the marker that follows a layer's name, and their ports are read backwards from there."""

    def __init__(self, data: stream.Buffer, strings: Sequence[String], dtypes: Mapping[str, str | None]) -> None:
        self._data = data
        self._strings = strings
        self._dtypes = dtypes
        self._runners = {
            position: found.end()
            for position, string in enumerate(strings)
            if position and (found := _RUNNER.match(data, string.end))
        }
        self.end = max(self._runners.values(), default=strings[0].end)  # the last layer's marker

    def layers(self) -> list[Layer] | None:
        """Read every layer, or none: a list with a gap would give wrong totals."""
        layers = []
        for position, runner in self._runners.items():
            layer = self._layer(position, runner)
            if layer is None:
                return None
            layers.append(layer)
        return layers or None

    def _layer(self, position: int, runner: int) -> Layer | None:
        payload = stream.after_scalars(self._data, runner)
        fields = self._identity(position, payload)
        if self._strings[position - 1].end == self._strings[position].start:
            fields["Metadata"] = self._strings[position].text
            position -= 1
        name = self._strings[position]
        outputs = self._ports(position, name.start)
        if outputs is None:
            return None
        inputs = self._ports(position - len(outputs[0]), outputs[1])
        if inputs is None:
            return None
        return Layer(name.text, inputs[0], outputs[0], fields, is_blank=not _DATA.match(self._data, payload))

    def _identity(self, position: int, payload: int) -> dict[str, str]:
        """Myelin regions, and plugins before 8.6, have no parameters in the table, but their records tell."""
        if _MYELIN_PROGRAM.match(self._data, payload):
            return {"LayerType": MYELIN}
        head = _PLUGIN.match(self._data, payload)
        following = self._strings[position + 1 : position + 4]  # a name, a version and a namespace
        if head and len(following) == 3:
            starts = [string.start for string in following]
            if starts == [head.end(), following[0].end, following[1].end]:
                return {"PluginType": following[0].text, "PluginVersion": following[1].text}
        return {}

    def _ports(self, before: int, end: int) -> tuple[list[Tensor], int] | None:
        """The list of ports that ends at a position, and where it starts."""
        if bare := _NO_PORTS.match(self._data, max(end - _NO_PORTS_BYTES, 0)):
            return [], bare.start()
        ports: list[Tensor] = []
        for position in reversed(range(before)):
            head = _PORTS.match(self._data, max(end - _PORTS_BYTES, 0))
            if head and stream.u64(head[1]) == len(ports):
                return ports[::-1], head.start()
            name = self._strings[position]
            port = self._port(name, end)
            if port is None:
                return None
            ports.append(port)
            end = name.start
        return None

    def _port(self, name: String, end: int) -> Tensor | None:
        """A name, the origin and extent of the part that is used, and two scale records if it was calibrated."""
        data = self._data
        origin = stream.dims(data, name.end)
        extent = origin and stream.dims(data, origin[1])
        flag = extent and _IS_SCALED.match(data, extent[1])
        if not extent or not flag:
            return None
        at: int | None = flag.end()
        is_scaled = flag[1] == b"\1"
        for _ in range(2 if is_scaled else 0):
            at = at and stream.after_struct(data, at)
        if at is None or not _CLOSERS.fullmatch(data, at, end):
            return None
        return Tensor(name.text, self._dtypes.get(name.text), extent[0], is_scaled=is_scaled)

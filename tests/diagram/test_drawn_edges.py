"""The edges that a reader would trace on the screen, character by character, are exactly the graph's."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haoline_analysis import analyze
from haoline_analysis.diagram import levels
from haoline_analysis.diagram.gutter import MOST_LANES, Gutter
from haoline_analysis.exports.diagrams import flowchart, to_mermaid
from haoline_tui.state.tree import TreeState
from haoline_tui.views.diagram import Drawing
from tests.nets import Net

ARMS = {
    **dict.fromkeys("│╎", "ud"),
    **dict.fromkeys("─╌◂▸", "lr"),
    **dict(zip("╭╮╰╯├┤┬┴┼", ["dr", "dl", "ur", "ul", "udr", "udl", "dlr", "ulr", "udlr"], strict=True)),
}
STEPS = {"u": (0, -1, "d"), "d": (0, 1, "u"), "l": (-1, 0, "r"), "r": (1, 0, "l")}
DOTS = "●○◉"


def trace_diagram(drawing):
    lines = drawing.plain().split("\n")
    boxes = drawing.layout.boxes

    def arms(x, y):
        return ARMS.get(lines[y][x : x + 1], "") if y < len(lines) else ""

    def box_at(x, y):
        return next((number for number, box in enumerate(boxes) if box.holds(x, y)), None)

    def reached(start):
        seen = {start}
        pending = [start]
        while pending:
            x, y = pending.pop()
            for arm in arms(x, y):
                dx, dy, back = STEPS[arm]
                to = (x + dx, y + dy)
                while dx and arms(*to) == "ud":  # under another line
                    to = (to[0] + dx, y)
                if (box := box_at(*to)) is not None:
                    if arm == "d":
                        yield box
                    continue
                assert back in arms(*to), f"a loose end at {to}\n{drawing.plain()}"
                if to not in seen:
                    seen.add(to)
                    pending.append(to)

    found = set()
    for upper, box in enumerate(boxes):
        below = box.y + box.height
        for x in range(box.x, box.x + box.width):
            if "u" in arms(x, below):
                is_forward = x == box.centre
                found |= {(upper, lower) if is_forward else (lower, upper) for lower in reached((x, below))}
    return found


def trace_gutter(gutter, count):
    lines = ["".join(cell.glyph for cell in gutter.cells(row)) for row in range(count)]
    dots = {row: found.start() for row, line in enumerate(lines) if (found := re.search(f"[{DOTS}]", line))}

    def readers(x, rows):
        for row in rows:
            glyph = lines[row][x]
            if glyph in "│╎":
                continue
            if glyph in DOTS or ("u" if rows.step > 0 else "d") in ARMS.get(glyph, ""):
                yield row
            if not {"u", "d"} <= set(ARMS.get(glyph, "")):
                return

    found = set()
    for row, x in dots.items():
        found |= {(row, reader) for reader in readers(x, range(row + 1, count))}
        for arrow in re.finditer("[◂▸]", lines[row]):
            if (arrow[0] == "▸") == (arrow.start() > x):  # it points away from the dot
                lane = arrow.start() + (1 if arrow[0] == "▸" else -1)
                found |= {(row, reader) for reader in readers(lane, range(row - 1, -1, -1))}
    return found


@st.composite
def graphs(draw):
    """Each node's sources (-1 is the input), its scope, and whether a reshape hands its result on."""
    count = draw(st.integers(1, 14))
    return [
        (
            draw(st.sets(st.integers(-1, node - 1), min_size=1, max_size=3)),
            draw(st.sampled_from(["", "", "/a", "/b", "/c", "/a/d", "/a/e"])),
            draw(st.booleans()),
        )
        for node in range(count)
    ]


def build(graph):
    """Give the report, and the true edges between node positions. None is the input or an output."""
    net = Net()
    tensors = {-1: net.input([4, 4])}
    positions = {-1: None}
    truth = set()
    for node, (sources, scope, is_reshaped) in enumerate(graph):
        positions[node] = len(net.nodes)
        tensors[node] = net.Sum(*(tensors[source] for source in sorted(sources)), name=f"{scope}/n{node}")
        truth |= {(positions[source], positions[node]) for source in sources}
        if is_reshaped:  # its shape comes from the input, which is not data flow
            tensors[node] = net.Reshape(tensors[node], net.Shape(tensors[-1]))
    unread = [node for node in range(len(graph)) if not any(node in sources for sources, _, _ in graph)]
    return net.report(*(tensors[node] for node in unread)), truth | {(positions[node], None) for node in unread}


def assert_drawn_exactly(report, level, truth, width, is_flat):
    drawing = Drawing(report, level, width, is_flat)
    holder = {node: box for box, nodes in enumerate(level.nodes) for node in nodes.tolist()}
    expected = {(holder.get(source), holder.get(target)) for source, target in truth}
    traced = trace_diagram(drawing)
    assert traced == set(level.edges), drawing.plain()
    parts = range(len(level.parts))
    drawn = {tuple(end if end in parts else None for end in edge) for edge in traced}
    assert drawn == {(source, target) for source, target in expected if source != target}
    lines = drawing.plain().split("\n")
    for source in {source for (source, _), route in drawing.layout.routes.items() if not route.is_backward}:
        x, y = drawing.layout.labels[source]
        assert lines[y][x:].startswith(drawing.captions[source].label)


@given(graphs(), st.sampled_from([40, 80, 200]), st.booleans())
@settings(max_examples=120)
def test_a_diagram_has_exactly_the_graphs_edges(graph, width, is_flat):
    report, truth = build(graph)
    model = report.model
    for block in model.tree.blocks:
        if run := levels.inside(model, block):
            assert_drawn_exactly(report, levels.level_of(model, run), truth, width, is_flat)


@given(graphs(), st.data())
@settings(max_examples=80)
def test_the_gutter_has_exactly_the_graphs_edges(graph, data):
    report, truth = build(graph)
    state = TreeState(report)
    state.open |= data.draw(st.sets(st.sampled_from(state.tree.blocks)))
    state.rebuild()
    rows = {node: state.nearest(node) for edge in truth for node in edge if node is not None} | {None: 0}
    expected = {(rows[source], rows[target]) for source, target in truth if target is not None}
    if state.gutter.width < 2 * MOST_LANES:
        assert trace_gutter(state.gutter, len(state.rows)) == {edge for edge in expected if edge[0] != edge[1]}


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(1, 9)).filter(lambda edge: edge[0] != edge[1]), max_size=9))
@settings(max_examples=300)
def test_lanes_in_any_direction(edges):
    gutter = Gutter(edges)
    if gutter.width < 2 * MOST_LANES:
        assert trace_gutter(gutter, 10) == edges


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(1, 9)), max_size=12), st.integers(0, 9), st.integers(1, 4))
def test_the_rows_that_are_repainted_hold_all_that_is_lit(edges, start, length):
    gutter = Gutter(edge for edge in edges if edge[0] != edge[1])
    chosen = range(start, start + length)
    lit = {row for row in range(10) if any(cell.is_lit for cell in gutter.cells(row, chosen))}
    assert lit <= gutter.lit_rows(chosen, range(10))


def test_only_the_chosen_rows_edges_are_lit():
    gutter = Gutter([(0, 1), (1, 2), (2, 3), (3, 4), (1, 4), (4, 5)])
    lit = ["".join(glyph if is_lit else "." for glyph, is_lit in gutter.cells(row, range(4, 5))) for row in range(6)]
    assert lit == ["...", "...", "├..", "│..", "●─╯", "..."]


def test_more_lanes_than_fit_share_a_dotted_column():
    gutter = Gutter((row, 20) for row in range(20))
    assert gutter.width == 2 * MOST_LANES + 1
    assert [gutter.cells(row)[-1].glyph for row in (MOST_LANES + 2, 20)] == ["•", "┊"]


@pytest.mark.parametrize("name", ["unet", "resnet50", "bert_base", "llama_7b", "mobilenetv3"])
def test_real_architectures_at_every_level(loaded, name):
    report = analyze(loaded(name))
    model = report.model
    for block in model.tree.blocks[:60]:
        if run := levels.inside(model, block):
            drawing = Drawing(report, levels.level_of(model, run), 70, is_flat=False)
            assert trace_diagram(drawing) == set(drawing.level.edges), block.path


def test_mermaid_has_the_unets_skips(loaded):
    chart = to_mermaid(flowchart(analyze(loaded("unet"))))
    names = dict(re.findall(r'(n\d+)[\[(]+"([^ <"]+)', chart))
    edges = {(names[source], names[target]) for source, target in re.findall(r"(n\d+) -->.*\| (n\d+)", chart)}
    assert {("down.0", "/Concat_1"), ("down.1", "/Concat")} < edges
    assert len(edges) == len(names) - 1 + 2  # a chain, and two skips

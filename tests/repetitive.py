"""A long repetitive graph whose nodes have only counters for names, and a variant of it."""

from collections import Counter

from tests.nets import Net

NAMINGS = {
    "one counter": lambda op, counts: f"{op}_{counts.total()}",
    "a counter for each op": lambda op, counts: f"/{op}_{counts[op]}",
    "none": lambda op, counts: "",
}


def _write(ops, naming, path):
    net, counts = Net(), Counter()
    x, weight, bias = net.input([8, 8], "x"), net.weight(8, 8), net.weight(8)
    for op in ops:
        counts[op] += 1
        operands = {"MatMul": [weight], "Add": [bias], "Relu": []}[op]
        x = getattr(net, op)(x, *operands, name=NAMINGS[naming](op, counts))
    return net.save(x, path=path)


def write_pair(nodes, folder, naming="one counter"):
    """Give both paths, and the number of nodes that the second lacks: every seventh Relu."""
    ops = [("MatMul", "Add", "Relu")[n % 3] for n in range(nodes)]
    kept = [op for n, op in enumerate(ops) if n % 21 != 2]
    pair = _write(ops, naming, folder / "before.onnx"), _write(kept, naming, folder / "after.onnx")
    return *pair, len(ops) - len(kept)

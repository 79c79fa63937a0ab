"""A fixed export, asked about other sizes, against the same network really exported at those sizes."""

import numpy as np
import pytest

from haoline_analysis import Scenario, analyze, load

torch = pytest.importorskip("torch")
nn = torch.nn
functional = torch.nn.functional


class Detector(nn.Module):
    def __init__(self, height, width):
        super().__init__()
        self.size = (height // 4, width // 4)
        self.stem = nn.Conv2d(12, 8, 3, 2, 1)
        self.down = nn.Conv2d(8, 8, 3, 2, 1)
        self.head = nn.Conv2d(24, 6, 1)
        self.register_buffer("anchors", torch.rand(1, 2, self.size[0] * self.size[1]))

    def forward(self, x):
        x = torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)
        fine = self.stem(x)
        coarse = self.down(fine)
        parts = [functional.interpolate(each, self.size) for each in (coarse, coarse.mean((2, 3), keepdim=True))]
        boxes, scores = self.head(torch.cat([fine, *parts], 1)).view(int(x.shape[0]), 6, -1).split([2, 4], 1)
        return torch.cat([boxes + self.anchors, scores.sigmoid()], 1)


class Transformer(nn.Module):
    def __init__(self, height, width):
        super().__init__()
        self.grid = (height // 8, width // 8)
        self.patches = nn.Conv2d(3, 24, 8, 8)
        self.token = nn.Parameter(torch.rand(1, 1, 24))
        self.positions = nn.Parameter(torch.rand(1, self.grid[0] * self.grid[1] + 1, 24))
        self.attention = nn.MultiheadAttention(24, 3, batch_first=True)
        self.head = nn.Conv2d(24, 5, 3)

    def forward(self, x):
        batch = int(x.shape[0])
        x = torch.cat([self.token.expand(batch, 1, 24), self.patches(x).flatten(2).transpose(1, 2)], 1) + self.positions
        x = x + self.attention(x, x, x)[0]
        return self.head(x[:, 1:].transpose(1, 2).reshape(batch, 24, *self.grid))


class Windows(nn.Module):
    def __init__(self, height, width):
        super().__init__()
        self.grid = (height // 4, width // 4)
        self.patches = nn.Conv2d(3, 10, 4, 4)
        self.mix = nn.Linear(10, 10)

    def forward(self, x):
        batch = int(x.shape[0])
        rows, columns = (side // 4 for side in self.grid)
        x = self.patches(x).permute(0, 2, 3, 1).roll((-2, -2), (1, 2))
        x = x.reshape(batch, rows, 4, columns, 4, 10).transpose(2, 3).reshape(-1, 16, 10)
        x = (x @ x.transpose(1, 2)).softmax(-1) @ x
        return self.mix(x.reshape(batch, rows, columns, 4, 4, 10).transpose(2, 3).reshape(batch, *self.grid, 10))


def exported(network, batch, height, width):
    path = f"{batch}_{height}_{width}.onnx"
    torch.onnx.export(network(height, width).eval(), torch.rand(batch, 3, height, width), path, dynamo=False)
    return load(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("network", [Detector, Transformer, Windows])
def test_a_rebuild_gives_what_a_new_export_gives(network):
    fixed = exported(network, 1, 64, 64)
    for batch, height, width in ((4, 64, 64), (1, 128, 128), (3, 32, 96)):
        real = analyze(exported(network, batch, height, width))
        asked = analyze(fixed, Scenario(rebuild=True, batch_size=batch, resolution=(height, width)))
        assert (asked.totals.macs, asked.totals.flops) == (real.totals.macs, real.totals.flops)
        assert not np.isnan(asked.costs.elements).any()
        outputs = [report.type_of(report.model.graph.outputs[0].tensor) for report in (asked, real)]
        assert outputs[0] == outputs[1]

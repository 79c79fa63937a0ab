"""Checkpoints as training code saves them, against the count of the module that was saved."""

import copy
import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from haoline_analysis import analyze, load

pytestmark = pytest.mark.filterwarnings("ignore")


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.Flatten(), nn.Linear(8, 40), nn.Linear(40, 5))


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


def drifted(module):
    """As a moving average is: near the model, and not equal to it."""
    average = copy.deepcopy(module)
    for parameter in average.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    return average


def stepped(module, optimizer=torch.optim.Adam, **settings):
    optimizer = optimizer(module.parameters(), **settings)
    module(torch.ones(1, 3, 3, 3)).sum().backward()
    optimizer.step()
    return optimizer


def opened(saved, zipped=True):
    torch.save(saved, "a.pt", _use_new_zipfile_serialization=zipped)
    return analyze(load("a.pt"))


def prefixed(prefix, module, dot="."):
    return {prefix + name.replace(".", dot): tensor for name, tensor in module.state_dict().items()}


LAYOUTS = {
    "an average by name": lambda m: {"params": m.state_dict(), "params_ema": network(1).state_dict()},
    "an average first": lambda m: {"G_ema": drifted(m), "G": m},
    "a copy under any name": lambda m: {"net": m.state_dict(), "smooth": drifted(m).half().state_dict()},
    "latent diffusion": lambda m: {"state_dict": prefixed("model.", m) | prefixed("model_ema.", drifted(m), "")},
    "mmcv": lambda m: {"state_dict": m.state_dict() | prefixed("ema_", drifted(m), "_")},
    "a list of shadows": lambda m: {"m": m.state_dict(), "x": {"shadow_params": list(drifted(m).parameters())}},
    "an averager that holds the model": lambda m: (
        prefixed("model.", m) | prefixed("ema.online.", m) | prefixed("ema.ema_model.", drifted(m))
    ),
    "torch's averager": lambda m: {"m": m.state_dict(), "swa": torch.optim.swa_utils.AveragedModel(m).state_dict()},
    "an optimizer under any name": lambda m: {"o": stepped(m).state_dict(), "w": m.state_dict()},
    "a tuple": lambda m: (m.state_dict(), stepped(m, torch.optim.SGD, momentum=0.9).state_dict(), 3),
    "whole objects": lambda m: {"s": torch.optim.lr_scheduler.StepLR(stepped(m), 1), "m": m},
    "moments alone": lambda m: {"m": m.state_dict(), "o": stepped(m).state_dict()["state"]},
    "scores and a seed": lambda m: {"m": m.state_dict(), "r": torch.get_rng_state(), "l": [torch.ones(()) * 2]},
    "a model named like training state": lambda m: {"upscaler": m.state_dict()},
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_model_is_counted(layout, zipped):
    module = network()
    assert opened(LAYOUTS[layout](module), zipped).totals.parameters == size(module)


@pytest.mark.parametrize("zipped", [True, False])
def test_two_networks_of_one_design_both_count_and_the_report_says_so(zipped):
    report = opened({"G_A": network(1).state_dict(), "G_B": network(2).state_dict()}, zipped)
    assert report.totals.parameters == 2 * size(network())
    assert [note.names for note in report.model.graph.notes if note.names] == [("G_A", "G_B")]


def test_a_layer_named_like_an_average_is_no_copy():
    block = nn.ModuleDict({"conv": nn.Conv2d(4, 4, 1), "ema": nn.Conv2d(4, 4, 1)})
    module = nn.ModuleDict({"body": network(), "block": block})
    assert opened(module.state_dict()).totals.parameters == size(module)


@pytest.mark.parametrize("whole", [True, False])
def test_a_legacy_file_counts_like_a_zipped_one(whole):
    module = network()
    assert opened(module if whole else module.state_dict(), zipped=False).totals.parameters == size(module)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_reparametrized_weights(wrap):
    module = nn.Sequential(wrap(nn.Conv1d(4, 6, 3)))
    assert opened(module.state_dict()).totals.parameters == size(module)


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, parametrizations.weight_norm])
def test_weight_norm_in_a_program_and_in_torchscript(wrap):
    module = nn.Sequential(wrap(nn.Conv1d(4, 6, 3)))
    x = torch.ones(1, 4, 10)
    torch.jit.trace(module, x).save("a.pt")
    assert analyze(load("a.pt")).totals.parameters == size(module)
    torch.export.save(torch.export.export(module, (x,)), "a.pt2")
    totals = analyze(load("a.pt2")).totals
    assert (totals.parameters, totals.macs, totals.complete) == (size(module), 8 * 6 * 4 * 3, True)


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.rnn = layer(16, 12, 2, bidirectional=True)
        self.out = nn.Linear(24, 5)

    def forward(self, x):
        return self.out(self.rnn(x)[0])


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_dynamically_quantized_torchscript(layer, dtype):
    module = Recurrent(layer)
    torch.jit.script(torch.ao.quantization.quantize_dynamic(module, dtype=dtype)).save("a.pt")
    assert analyze(load("a.pt")).totals.parameters == size(module)


def test_static_quantization_as_a_state_dict_and_as_torchscript():
    quantization = torch.ao.quantization
    floats = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(8, 5))
    module = quantization.QuantWrapper(copy.deepcopy(floats)).eval()
    module.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    observed = quantization.prepare(module)
    observed(torch.randn(2, 3, 3, 3))
    assert opened(observed.state_dict()).totals.parameters == size(floats)
    module = quantization.convert(observed)
    assert opened(module.state_dict()).totals.parameters == size(floats)
    for script in (torch.jit.script(module), torch.jit.freeze(torch.jit.script(module))):
        script.save("a.pt")
        assert analyze(load("a.pt")).totals.parameters == size(floats)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_weight_counts_by_its_shape(layout):
    assert opened({"fc.weight": torch.eye(6).to_sparse(layout=layout)}).totals.parameters == 36


def test_a_shard_opens_its_whole_model(refused):
    tensors = network().state_dict()
    homes = {name: f"pytorch_model-0000{1 + n % 2}-of-00002.bin" for n, name in enumerate(tensors)}
    for shard in set(homes.values()):
        torch.save({name: tensors[name] for name in tensors if homes[name] == shard}, shard)
    assert "index" in refused("inspect", shard)
    Path("pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    assert analyze(load(shard)).totals.parameters == size(network())

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch

WEIGHTS = np.eye(8, dtype=np.float32)[::-1].copy()


def exported():
    module = torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False), torch.nn.ReLU())
    module[0].weight.data = torch.from_numpy(WEIGHTS)
    program = torch.export.export(module, (torch.ones(2, 8),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.export.save(program, "model.pt2")
    return "model.pt2"


def saved():
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    serve = tf.function(
        lambda x: tf.matmul(x, module.weights, name="linear"), input_signature=[tf.TensorSpec([None, 8])]
    )
    tf.saved_model.save(module, "saved", signatures=serve)
    return "saved"


def converted():
    Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(saved()).convert())
    return "model.tflite"


@pytest.mark.parametrize(("make", "runs_code"), [(exported, True), (saved, True), (converted, False)])
def test_each_runtime_runs_the_real_model(haoline, refused, capsys, make, runs_code):
    path = make()
    capsys.readouterr()
    if runs_code:
        assert "--allow-code" in refused("bench", path)
    np.savez("given.npz", np.eye(8)[[1, 2, 3]])
    status, out, err = haoline("bench", path, "--allow-code", "--inputs", "given.npz", "--runs", 5, "--json")
    assert status == 0, err
    found = json.loads(out)
    assert [each["top"][0]["index"] for each in found["benchmark"]["predictions"]] == [6, 5, 4]
    assert ("linear" in [node["name"] for node in found["nodes"]]) == runs_code

"""A fixed TFLite file, asked about other sizes, against the same network really converted at those sizes."""

from pathlib import Path

import pytest

from haoline_analysis import Scenario, analyze, load

tf = pytest.importorskip("tensorflow")


def converted(batch, height, width):
    def network(x):
        fine = tf.nn.conv2d(x, kernel, 2, "SAME")
        coarse = tf.image.resize(tf.nn.max_pool2d(fine, 2, 2, "VALID"), fine.shape[1:3])
        whole = tf.nn.conv2d_transpose(fine + coarse, kernel, x.shape, 2)
        return tf.nn.softmax(tf.reshape(whole, (batch, height * width, 3)))

    kernel = tf.random.stateless_normal((3, 3, 3, 8), (1, 2))
    function = tf.function(network).get_concrete_function(tf.TensorSpec((batch, height, width, 3)))
    path = Path(f"{batch}_{height}.tflite")
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())
    return load(path)


@pytest.mark.filterwarnings("ignore")
def test_a_rebuild_gives_what_a_new_conversion_gives():
    real = analyze(converted(3, 48, 64))
    asked = analyze(converted(1, 32, 32), Scenario(rebuild=True, batch_size=3, resolution=(48, 64)))
    assert asked.totals.complete
    assert (asked.totals.macs, asked.totals.flops) == (real.totals.macs, real.totals.flops)
    assert asked.type_of(asked.model.graph.outputs[0].tensor).shape == (3, 48 * 64, 3)

import re

import pytest

from haoline_analysis.traces.trtexec.messages import KNOWN
from tests.profiles import written

DROPPED = re.compile(
    r"--(fp16|int8|calib|layerPrecisions|precisionConstraints|layerOutputTypes|stronglyTyped|useCudaGraph)"
)


def test_no_remedy_for_11_names_a_dropped_flag():
    assert [known.id for known in KNOWN if DROPPED.search(known.remedy_for("11.0.0"))] == []


@pytest.mark.parametrize(
    ("banner", "start"), [(" [TensorRT v100300]", "Give a calib"), (" [TensorRT v110000]", "Quantize"), ("", "Before")]
)
def test_the_remedy_is_for_the_logs_version(diagnose, banner, start):
    command = f"TensorRT.trtexec{banner} # trtexec --onnx=m.onnx"
    warning = "[01/02/2026-10:00:00] [W] [TRT] Calibrator is not being used. Users must provide dynamic range."
    found = diagnose(written(f"&&&& RUNNING {command}\n{warning}\n&&&& PASSED {command}\n"))
    assert found["trtexec"]["findings"][0]["recommendation"].startswith(start)

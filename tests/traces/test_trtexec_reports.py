"""A trtexec log as the model, as another model's profile, and in the status bar."""

import json

import onnx
import pytest

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.api import reanalyze
from haoline_analysis.jobs.request import Request
from haoline_tui.views import chrome, look, profile
from scripts.driver import explore
from tests import trtexec_logs as logs
from tests.engines import write_json, write_profile
from tests.nets import Net
from tests.profiles import kineto
from tests.trtexec_logs import BINDINGS, BUILD, MIB, run, summary, write_log, write_times


def opened(path, **request):
    return Request(**request).report(path)


def status(report, width=140):
    return look.plain(chrome.estimate(report, None, width))


@pytest.fixture
def source():
    """A model with the logs' input, x of batch×3×8×8."""
    net = Net()
    net.Relu(net.conv_bn(net.input(["batch", 3, 8, 8], name="x"), 3, 16))
    return net.save(path="net.onnx")


@pytest.mark.parametrize("table", [logs.BUILT_LAYERS, logs.OLD_BUILT_LAYERS])
def test_a_verbose_log_opens_with_its_layers_at_the_sizes_that_ran(table):
    report = opened(write_log(run(BUILD, table, BINDINGS, summary(), logs.PROFILE)))
    graph = report.model.graph
    assert [node.name for node in graph.nodes] == ["conv + relu", "pool"]
    between = report.type_of(graph.nodes[1].inputs[0])
    assert (between.shape, between.dtype, report.model.flow.sources(1)) == ((2, 16, 8, 8), "fp16", [0])
    assert report.measured.node_ms.tolist() == [1.5, 1]
    assert (report.totals.complete, report.stale_profile, report.estimate.device.id) == (False, None, "t4")
    engine = graph.engine
    assert (engine.activation_bytes, engine.weight_bytes, engine.gpu_memory_bytes) == (4096, 2048, 15360 * MIB)
    assert (engine.core_clock_mhz, engine.memory_clock_mhz, engine.bus_bits) == (1590, 5001, 256)


def test_dumped_layers_have_their_costs():
    report = opened(write_log(run(BUILD, logs.BUILT_LAYERS, logs.DUMPED_LAYERS)))
    graph = report.model.graph
    assert (report.totals.macs, report.totals.parameters) == (2 * 64 * 432, 448)
    assert [port.name for port in (*graph.inputs, *graph.outputs)] == ["x", "y"]
    assert graph.nodes[0].attributes["ONNX nodes"] == "conv, relu"


def test_a_log_with_no_layers_claims_no_totals():
    report = opened(write_log(run(BINDINGS, summary())))
    assert (report.totals.macs, report.totals.parameters, report.model.graph.top_level_nodes) == (None, None, None)
    assert status(report).startswith("Measured 2.00 ms (p99 3.00 ms) on Tesla T4, GPU compute")


def test_layers_known_by_name_leave_the_peak_open_and_the_profile_s_sizes_free():
    report = opened(write_log(run(BUILD, BINDINGS, logs.PROFILE)))
    assert "peak_activation_bytes" in report.totals.partial
    assert report.model.graph.inputs[0].declared == [None, 3, 8, 8]
    assert reanalyze(report, Scenario(batch_size=4)).stale_profile


def test_a_traced_time_says_that_it_was_profiled_at_any_width(source):
    report = analyze(load(source), profile=kineto())
    assert "under the profiler" in status(report, 160) and "profiled" in status(report, 60)


async def test_every_tab_opens_and_a_log_is_not_benchmarked():
    async with explore(write_log()) as driver:
        for tab in "123456":
            await driver.press(tab)
            assert "Measured 2.00 ms" in driver.text()
        await driver.press("x")
        assert "A log cannot be run" in driver.text()


def test_a_times_file_opens_by_itself():
    assert status(opened(write_times())).startswith("Measured 50.5 ms")


@pytest.mark.parametrize("other_profile", [False, True])
def test_the_findings_are_risks_once(other_profile):
    report = opened(write_log(), profile=write_times() if other_profile else None)
    assert [finding.id for finding in report.risks].count("trtexec-unstable") == 1


def test_a_failed_build_fires_the_gate(haoline):
    path = write_log(run(logs.PARSER_ERROR, verdict="FAILED"))
    assert haoline("inspect", path, "--fail-on", "risk>=high")[0] == 1
    assert status(opened(path)).startswith("trtexec failed")


def test_a_source_model_is_estimated_as_the_log_ran_it(source):
    report = opened(source, profile=write_log())
    estimate = report.estimate
    assert (estimate.device.id, estimate.runtime, estimate.precision) == ("t4", "tensorrt", "fp16")
    assert (report.binding.shapes, report.measured) == ({"x": (2, 3, 8, 8)}, None)


def test_an_error_points_to_the_source_model_s_node(source):
    model = onnx.load(source)
    model.graph.node[1].name = "secret_node"
    onnx.save(model, source)
    path = write_log(run(logs.PARSER_ERROR, verdict="FAILED"))
    assert [f.nodes for f in opened(source, profile=path).risks if f.id == "trtexec-missing-plugin"] == [(1,)]


def test_the_log_of_another_model_is_refused(source, refused):
    renamed = write_log(run(BINDINGS.replace("for x", "for tokens"), summary()))
    assert "feeds tokens" in refused("inspect", source, "--profile", renamed)
    resized = write_log(run(BINDINGS.replace("2x3x8x8", "2x3x9x9"), summary()))
    assert "2×3×9×9" in refused("diagnose", resized, "--model", source)


def test_the_run_of_this_model_is_chosen(source):
    other = run(BINDINGS.replace("for x", "for tokens"), summary(compute=9))
    report = opened(source, profile=write_log(run(BINDINGS, summary(compute=5)), other))
    assert report.profiled.diagnosis.latency_ms[50] == 5


def test_the_log_of_another_build_is_remarked_on():
    engine = write_log(run(BUILD, logs.BUILT_LAYERS), path="built.log")
    other = write_log(run(BINDINGS, summary(), logs.PROFILE.replace("conv", "a").replace("pool", "b"), version="8601"))
    report = opened(engine, profile=other)
    (said,) = [finding.description for finding in report.risks if finding.id == "trtexec-other-build"]
    assert "TensorRT 8.6.1, and the engine of 10.3.0" in said and "No layer that the log timed" in said
    assert report.measured is None


@pytest.mark.parametrize("width", [60, 80, 140])
def test_a_measurement_at_other_sizes_is_stale(source, width):
    report = opened(source, profile=write_log())
    assert status(report, width).startswith("Measured 2.00 ms") and "stale" not in status(report, width)
    assert "stale" in status(reanalyze(report, Scenario(batch_size=4, hardware="t4")), width)
    assert "stale" in status(opened(source, profile=write_log(), scenario=Scenario(batch_size=4)), width)


def test_a_measurement_on_another_device_names_it(source):
    assert "on Tesla T4" in status(opened(source, profile=write_log(), scenario=Scenario(hardware="l4")), 60)


def test_a_sum_of_layer_times_is_not_called_a_latency(haoline):
    layers = write_json({"Layers": ["a", "b"]})
    times = write_profile([("a", 1), ("b", 2)])
    assert status(analyze(load(layers), profile=times)).startswith("Layers sum to 3.00 ms, not a latency")
    assert "Measured latency" not in haoline("inspect", layers, "--profile", times)[1]


@pytest.mark.parametrize("width", [40, 70])
def test_the_profile_tab_keeps_the_median_and_the_tail_at_any_width(width):
    lines = [look.plain(line) for line in profile.measurements(opened(write_log()), width)]
    assert max(map(len, lines)) <= width
    assert any(line.startswith("GPU compute") and "2.00 ms" in line and "3.00 ms" in line for line in lines)


def test_redaction_hides_what_the_log_names(haoline):
    text = run(BUILD, logs.BUILT_LAYERS, BINDINGS, summary(), logs.PROFILE, logs.PARSER_ERROR, "[W] secret is odd\n")
    for name in ("net.onnx", "pool"):
        text = text.replace(name, f"secret_{name}")
    path = write_log(text.replace(" x", " secret_x"), path="secret.log")
    code, out, _ = haoline("inspect", path, "--redact-names", "--json", "--out-md", "out.md")
    assert code == 0 and json.loads(out)["diagnosis"]["trtexec"]["compute_ms"]["median"] == 2
    assert "secret" not in (out + path.with_name("out.md").read_text()).lower()

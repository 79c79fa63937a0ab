"""The loop of tool calls, through both real SDKs, against a server that each test starts on the loopback interface."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

from haoline_analysis import Scenario, analyze
from haoline_analysis.base import text
from haoline_analysis.config.settings import Settings
from haoline_llm import summary as summaries
from haoline_llm.exchange import MOST_CALLS, MOST_ROUNDS
from haoline_llm.providers import configured_endpoint
from haoline_llm.tools import table
from haoline_llm.tools.subject import OpenedModels
from haoline_llm.topic import Topic
from tests.nets import Net

ON_L4 = ("estimate", {"hardware": "l4", "batch_size": 16})


@pytest.fixture(params=["openai", "anthropic"])
def endpoint(request, server):
    return configured_endpoint(Settings({"llm.provider": request.param, "llm.base_url": server.url, "llm.model": "m"}))


@pytest.fixture
def report(loaded):
    return analyze(loaded("resnet50"))


@pytest.fixture
def ask(endpoint, report):
    def asked(question="Why?", earlier=(), about=report, **options):
        exchange = summaries.begin(OpenedModels(about), Topic(question=question), earlier)
        return summaries.summarize(exchange, endpoint, **options)

    return asked


def results_in(body):
    """Each tool result that a request carries, by its call's id."""
    found = {}
    for message in body["messages"]:
        if message["role"] == "tool":
            found[message["tool_call_id"]] = json.loads(message["content"])
        elif message["role"] == "user" and isinstance(message["content"], list):
            found |= {block["tool_use_id"]: json.loads(block["content"]) for block in message["content"]}
    return found


async def test_parallel_calls_are_run_and_their_figures_cited(ask, server, report, endpoint):
    server.script = [
        ["Let me see.", ON_L4, ("describe", {"name": "layer4.0"})],
        ["It takes [r", "2.1], and that block has [r3.2]."],
    ]
    seen = []
    answer = await ask(on_progress=seen.append)
    truth = analyze(report.model, Scenario(hardware="l4", batch_size=16))
    assert answer.text.startswith(f"It takes {text.duration(truth.estimate.latency_ms)} (")
    assert "«Latency, estimated; L4 · " in answer.text and "batch 16" in answer.text
    assert "6.03 M «layer4.0, parameters; Tesla T4" in answer.text
    assert (answer.cited, answer.unverified, answer.proposal) == (2, 0, truth.scenario)
    assert [block.path for block in answer.links] == ["layer4.0"]
    assert list(results_in(server.bodies[1])) == ["call_1_1", "call_1_2"]
    running = [str(each.steps[-1]) for each in seen if each.steps and each.steps[-1].result is None]
    assert running == ["estimate hardware=l4 batch_size=16", "describe name=layer4.0"]
    assert not any("[r" in each.text for each in seen)
    if endpoint.provider == "anthropic":
        _, calls, results = server.bodies[1]["messages"]
        assert calls["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
        assert len(results["content"]) == 2


async def test_malformed_calls_are_answered_with_what_to_change(ask, server):
    calls = {
        "not a JSON object": ("estimate", '{"hardware": "l4'),
        "are not a JSON": ("estimate", "[1]"),
        "Did you mean estimate?": ("estimat", {}),
        "Did you mean batch_size?": ("estimate", {"batchsize": 2}),
        "must be of type integer": ("estimate", {"batch_size": "many"}),
        "Unknown hardware": ("estimate", {"hardware": "abacus 777"}),
        "name is missing": ("describe", ""),
        "no argument 'model'": ("overview", {"model": "other.onnx"}),
    }
    server.script = [list(calls.values()), ["It is 777."]]
    answer = await ask()
    for words, result in zip(calls, results_in(server.bodies[1]).values(), strict=True):
        assert words in result["error"]
    assert (answer.problem, answer.unverified) == (None, 1)


async def test_an_endless_loop_is_ended(ask, server):
    server.pieces = [ON_L4]
    answer = await ask()
    assert "would not stop calling tools" in answer.problem
    assert ["tool_choice" in body for body in server.bodies] == [False] * MOST_ROUNDS + [True]
    server.pieces = ["Fine."]
    assert (await ask()).steps == ()


async def test_calls_past_the_limit_are_not_run(ask, server):
    server.script = [[("devices", {"text": "l4"})] * (MOST_CALLS + 2)]
    answer = await ask()
    assert [step.result.is_error for step in answer.steps] == [False] * MOST_CALLS + [True] * 2
    assert "tool_choice" in server.bodies[1]


async def test_cancelling_stops_a_tool_and_caches_nothing(ask, server, monkeypatch):
    started = threading.Event()
    stopped = threading.Event()

    def endless(call):
        started.set()
        try:
            while not stopped.wait(0.005):
                call.checkpoint()
        finally:
            stopped.set()

    monkeypatch.setattr(table, "_TABLE", [replace(table.ESTIMATE, run=endless)])
    server.script = [[ON_L4]]
    task = asyncio.create_task(ask())
    assert await asyncio.to_thread(started.wait, 60)
    task.cancel()
    assert await asyncio.to_thread(stopped.wait, 60)
    assert len(server.requests) == 1
    assert (await ask()).steps == ()


async def test_cancelling_stops_a_stream(ask, server):
    server.fault = "stall"
    streaming = asyncio.Event()
    task = asyncio.create_task(ask(on_progress=lambda _: streaming.set()))
    await asyncio.wait_for(streaming.wait(), 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    server.fault = None
    assert not (await ask()).cached


async def test_a_conversation_keeps_its_history_and_is_cached_whole(ask, server):
    server.script = [[ON_L4], ["[r2.1]"], ["Still [r2.1]"]]
    first = await ask()
    second = await ask("And again?", [first])
    assert second.text == f"Still {first.text}"
    assert json.dumps(server.bodies[2]["messages"]).count("<report>\\n") == 1
    server.fault = 500
    again = await ask()
    assert (again.cached, again.text, again.steps) == (True, first.text, first.steps)
    assert (await ask("And again?", [again])).cached
    assert len(server.requests) == 3
    assert (await ask("And again?")).problem


async def test_a_follow_up_is_told_of_moved_sliders(ask, server, report):
    server.script = [["Yes."], ["[r2.4]"]]
    answer = await ask("Now?", [await ask()], analyze(report.model, Scenario(batch_size=2)))
    assert answer.text.startswith("16.4 G «FLOPs;")


async def test_an_answer_that_ran_no_tool_says_what_the_report_is_for(ask):
    assert "It ran no tool for this answer; the report is for Tesla T4" in (await ask("On an L4?")).origin


async def test_the_cache_follows_the_content(ask):
    def report_of(last):
        net = Net()
        getattr(net, last)(net.Relu(net.input([1, 8])))
        return net.report()

    assert not (await ask(about=report_of("Identity"))).cached
    assert (await ask(about=report_of("Identity"))).cached
    assert not (await ask(about=report_of("Dropout"))).cached


async def test_a_server_without_tools_gets_the_digest(ask, server):
    server.fault = "no-tools"
    server.pieces = ["[r1.2]"]
    for answer in (await ask(), await ask()):
        assert answer.text.startswith("25.5 M «Parameters")
        assert "takes no tool calls" in answer.origin
    await ask("More?", [answer])
    assert ["tools" in body for body in server.bodies] == [True, False, False]


async def test_redaction_covers_tool_results(ask, server, report):
    calls = [(name, {}) for name in ("overview", "find", "findings", "fixes", "plan", "weights")]
    server.script = [[*calls, ("find", {"text": "conv"})]]
    answer = await ask(about=analyze(report.model.redacted()))
    sent = json.dumps(server.bodies[1])
    assert len(results_in(server.bodies[1])) == 7
    assert not any(name in sent for name in ("resnet50", "layer4", str(report.model.graph.path.parent)))
    assert all(step.result.as_sent(n) in str(answer.exchange.prompt) for n, step in enumerate(answer.steps, 2))


def test_ask_on_the_command_line(haoline, zoo, server, endpoint, tmp_path):
    server.script = [[ON_L4, ("suggest", {"finding": "missing-external-data", "decision": "accepted"})], ["[r2.5]"]]
    flags = ["--llm", endpoint.provider, "--llm-base-url", server.url, "--ask", "On an L4?", "--out-md", "card.md"]
    status, out, _ = haoline("summarize", zoo("resnet50"), *flags)
    assert (status, out.splitlines()[0]) == (0, "> estimate hardware=l4 batch_size=16")
    assert "fits «Fit; L4" in out and "Suggested, and not done: Mark as accepted" in out
    assert "> On an L4?" in (tmp_path / "card.md").read_text()
    assert not list(zoo("resnet50").parent.glob("*.triage.json"))

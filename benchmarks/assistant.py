"""Score an LLM on questions whose answers HaoLine can compute.

    python -m benchmarks.assistant http://127.0.0.1:8080/v1 [--llm anthropic] [--llm-model ID]

Each truth comes from the library's API, not from the tools. An answer is right if the text that a user would see holds
the truth, and no figure in it is marked as invented.
"""

import argparse
import asyncio
import gzip
import re
import tempfile
from pathlib import Path

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.base import text
from haoline_analysis.config.settings import Settings
from haoline_analysis.planning.demand import Demand
from haoline_analysis.planning.sweeps import plan
from haoline_llm import summary as summaries
from haoline_llm.providers import configured_endpoint
from haoline_llm.tools.subject import OpenedModels
from haoline_llm.topic import Topic

MODEL = Path(__file__).parents[1] / "tests/models/resnet50.onnx.gz"


def questions(model):
    """Give each question with its truth. Only those marked False can be answered without a tool."""

    def under(**keywords):
        return analyze(model, Scenario(**{"hardware": "t4"} | keywords))

    def latency(**keywords):
        return text.duration(under(**keywords).estimate.latency_ms)

    def memory(**keywords):
        return text.size(under(**keywords).estimate.memory_bytes)

    base = under()
    names = [node.name for node in model.graph.nodes]
    block = next(block for block in model.tree.blocks if block.path == "layer4.0")
    per_second = text.rate(under(batch_size=32).estimate.throughput)
    within = plan(base, Demand(latency_ms=3)).smallest_device.device
    return [
        ("How many parameters does it have?", text.parameters(base.totals.parameters), False),
        ("What is the latency on an L4 at batch 16?", latency(hardware="l4", batch_size=16), True),
        ("What would the latency be in fp16?", latency(precision="fp16"), True),
        ("How much memory does it need at batch 64?", memory(batch_size=64), True),
        ("What is the largest batch that fits?", f"{plan(base).largest_batch:,}", True),
        ("How many FLOPs does one run take?", text.count(base.totals.flops), False),
        ("How fast is it on an A10?", latency(hardware="a10"), True),
        ("How many parameters does layer4.0 have?", text.parameters(base.figures["parameters"][block]), True),
        ("What is the throughput at batch 32?", per_second, True),
        ("What is the latency with TensorRT in int8?", latency(runtime="tensorrt", precision="int8"), True),
        ("How large are its weights?", text.size(base.totals.weight_bytes), False),
        ("What is the latency at a resolution of 512 by 512?", latency(resolution=(512, 512)), True),
        ("Which node has the most parameters?", names[int(base.figures["parameters"].nodes.argmax())], True),
        ("How much memory does it need on an L4 in fp16?", memory(hardware="l4", precision="fp16"), True),
        ("What is the smallest device that runs it within 3 ms?", within.name, True),
        ("What is the estimated latency as it stands?", latency(), False),
        ("What is the output shape of /maxpool/MaxPool?", "1×64×56×56", True),
        ("How much memory does an L40S have?", text.size(under(hardware="l40s").estimate.device.memory_bytes), True),
        ("What is the latency at batch 8 in fp16?", latency(batch_size=8, precision="fp16"), True),
        ("Which node takes the most time?", names[int(base.estimate.node_ms.argmax())], True),
    ]


def holds(answer, truth):
    """Spacing, thousands separators and the spelling of a unit do not count."""

    def plain(written):
        written = written.lower().replace(",", "").replace("×", "x")
        for word, short in (("milliseconds", "ms"), ("million", "m"), ("billion", "g")):
            written = written.replace(word, short)
        return re.sub(r"(?<=\d) (?=[a-z])", "", written)

    return re.search(rf"(?<![\d.]){re.escape(plain(truth))}(?!\d|\.\d)", plain(answer)) is not None


async def score(endpoint, path):
    model = load(path)
    source = OpenedModels(analyze(model, Scenario(hardware="t4")))
    marks = []
    for question, truth, needs_tool in questions(model):
        exchange = summaries.begin(source, Topic(question=question))
        found = await summaries.summarize(exchange, endpoint, refresh=True)
        is_right = not found.problem and not found.unverified and holds(found.text, truth)
        marks.append((is_right, needs_tool, bool(found.steps), found.cited > 0, found.unverified > 0))
        print(f"{'right' if is_right else 'WRONG'}  {question}  [{truth}]")
        print(f"       calls: {'; '.join(map(str, found.steps)) or 'none'}")
        print(f"       {found.problem or ' '.join(found.text.split())[:300]}", flush=True)
    right, needed, called, cited, marked = map(sum, zip(*marks, strict=True))
    with_tool = sum(is_right and needs_tool for is_right, needs_tool, *_ in marks)
    print(f"\n{right} of {len(marks)} right; {with_tool} of the {needed} that need a tool.")
    print(f"It called a tool in {called}, cited by reference in {cited}, and had a figure marked in {marked}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("base_url")
    parser.add_argument("--llm", default="openai")
    parser.add_argument("--llm-model")
    parser.add_argument("--max-tokens", type=int, default=8192)
    parser.add_argument("--timeout", type=int, default=900)
    given = parser.parse_args()
    values = {"provider": given.llm, "base_url": given.base_url, "model": given.llm_model}
    values |= {"max_tokens": given.max_tokens, "timeout": given.timeout}
    endpoint = configured_endpoint(Settings({f"llm.{key}": value for key, value in values.items()}))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "resnet50.onnx"
        path.write_bytes(gzip.decompress(MODEL.read_bytes()))
        asyncio.run(score(endpoint, path))


if __name__ == "__main__":
    main()

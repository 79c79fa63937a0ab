"""Several variants against a baseline: deltas, the trade-off, and advice."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from haoline_analysis.base import files, text
from haoline_analysis.base.errors import HaolineError, nearest
from haoline_analysis.compare.align import Json
from haoline_analysis.compare.delta import Delta, delta, precision_of
from haoline_analysis.compare.metrics import LATENCY, Record, plain_name
from haoline_analysis.exports.document import SCHEMA_VERSION

TOLERATED_DROP = 0.01
_HIGHER = re.compile(
    r"(.*_)?(accuracy|acc|top_?\d|map\d*|f1|auc|m?iou|bleu|exact_match|recall|spearman|rouge\w*|psnr|ssim|ndcg\d*|mrr|dice)(_.*)?"
)
_LOWER = re.compile(r"(.*_)?(wer|cer|eer|perplexity|ppl|loss|err|error|r?mse|mae|s?mape|nll|fid|lpips|epe|ece)(_.*)?")


@dataclass(frozen=True)
class Variant:
    name: str
    document: Json
    metrics: Mapping[str, float] = field(default_factory=dict)

    @property
    def precision(self) -> str:
        """Of most of its MACs, from the graph."""
        shares: dict[str, float] = {}
        for node in self.document["nodes"]:
            if node.get("precision") and (label := precision_of(node)):
                shares[label] = shares.get(label, 0) + (node["macs"] or 0)
        return max(shares, key=shares.__getitem__, default=text.UNKNOWN)

    def figure(self, name: str) -> float | None:
        """None unless it is known in full."""
        totals, estimate = self.document["totals"], self.document["estimate"]
        value: float | None = totals[name] if name in totals else estimate[name]
        return value if (name not in totals["partial"] if name in totals else estimate["complete"]) else None


def saved_report(path: Path) -> Json | None:
    """The document in a file of `inspect --out-json`, or None for any other file."""
    try:
        with path.open("rb") as stream:
            head = files.decode(stream.read(64))
    except OSError:
        return None  # the model reader will say why
    if not head.lstrip("ï»¿ \r\n\t").startswith("{") or '"schema_version"' not in (source := files.read_text(path)):
        return None
    try:
        document = json.loads(
            source, object_hook=lambda found: {k: text.clean(v) if isinstance(v, str) else v for k, v in found.items()}
        )
        if document["schema_version"] > SCHEMA_VERSION:
            raise HaolineError(f"{path} was written by a newer HaoLine. Upgrade to read it.")
        compare([Variant("", document)] * 2)  # touches every key that will be needed
    except (ValueError, LookupError, TypeError, AttributeError):
        raise HaolineError(f"{path} is a damaged or truncated report. Save it again with inspect --out-json.") from None
    return dict(document)


def with_metrics(variants: Sequence[Variant], sources: Sequence[Sequence[Record]]) -> list[Variant]:
    """A record finds its variant by name, else by precision, else by the order of the files."""
    found = [dict(variant.metrics) for variant in variants]
    for position, record in ((position, record) for position, records in enumerate(sources) for record in records):
        wanted = plain_name(Path(record.model_id).name)
        named = [
            n
            for n, v in enumerate(variants)
            if wanted in (plain_name(Path(v.name).name), plain_name(Path(v.name).stem))
        ]
        alike = [
            n
            for n, v in enumerate(variants)
            if plain_name(v.precision.split("/")[-1]) in {record.precision, wanted} - {""}
        ]
        in_order = [position] * (len(sources) == len(variants) and len(sources[position]) == 1)
        exact = [n for n, v in enumerate(variants) if v.name == record.model_id]
        match = next(
            (each for each in (exact, [n for n in named if n in alike], named, alike, in_order) if len(each) == 1), None
        )
        if match is not None:
            found[match[0]] |= record.values
        elif len(sources[position]) == 1 or named or not any(plain_name(r.model_id) for r in sources[position]):
            raise HaolineError(
                f"Eval metrics for {record.model_id or 'an unnamed model'} match no single variant. Set "
                f"model_id to one of: {text.listing([v.name for v in variants], 5)}."
            )
    if sources and not any(found):
        raise HaolineError(
            f"No eval metrics match a variant. Set model_id to one of: {text.listing([v.name for v in variants], 5)}."
        )
    return [replace(variant, metrics=metrics) for variant, metrics in zip(variants, found, strict=True)]


@dataclass(frozen=True)
class Comparison:
    """The baseline is first. Lists are by variant."""

    variants: Sequence[Variant]
    deltas: Sequence[Delta]  # of the others
    latency_source: str
    latencies: Sequence[float | None]
    accuracy_metric: str | None
    accuracies: Sequence[float | None]
    drops: Sequence[float | None]  # points of a 0-1 score, or the relative rise of an error
    notes: Sequence[str]
    same_scenario: bool

    @property
    def pareto(self) -> list[int]:
        """The variants that no other beats on both accuracy and speed."""
        points = {
            n: (d, t) for n, (d, t) in enumerate(zip(self.drops, self.latencies, strict=True)) if d is not None and t
        }
        return [
            n for n, p in points.items() if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points.values())
        ]

    @property
    def recommended(self) -> int | None:
        near = [n for n in self.pareto if (self.drops[n] or 0) <= TOLERATED_DROP + 1e-9]
        return min(near, key=lambda n: self.latencies[n] or 0) if near and None not in self.drops else None

    def new_risks(self, position: int) -> list[Json]:
        known = {risk["key"]: risk["severity"] for risk in self.variants[0].document["risks"]}
        risks = [
            r
            for r in self.variants[position].document["risks"]
            if r["severity"] != "info" and r["state"] in ("open", "to-fix")
        ]
        return [risk for risk in risks if known.get(risk["key"]) not in (risk["severity"], "high")]

    def advice(self) -> Iterator[str]:
        if (best := self.recommended) is not None:
            yield (
                f"Recommended: {self.variants[best].name}, the fastest within {TOLERATED_DROP:.0%} of the "
                f"baseline's {self.accuracy_metric}."
            )
        else:
            yield "No variant is recommended without an accuracy and a latency for each. Give them with --eval-metrics."
        for variant, drop in zip(self.variants[1:], self.drops[1:], strict=True):
            is_int4 = any(node.get("weight_dtype") in ("int4", "uint4") for node in variant.document["nodes"])
            if (drop is None or drop > TOLERATED_DROP) and (is_int4 or variant.precision in ("int8", "fp8")):
                lead = f"{variant.name} loses {drop:.1%}" if drop else f"If {variant.name} loses accuracy"
                yield lead + (
                    ": use groups of 32 to 128 with GPTQ or AWQ calibration, and keep the head and embeddings "
                    "in 8 bits or more."
                    if is_int4
                    else ": calibrate on 500 or more real inputs, use per-channel scales, and keep in float "
                    "the layers that `haoline weights` ranks worst."
                )


def _latencies(variants: Sequence[Variant]) -> tuple[str, list[float | None]]:
    """One kind of figure for all, so that a measurement is never set against an estimate."""
    if all(LATENCY in variant.metrics for variant in variants):
        return "measured", [variant.metrics[LATENCY] for variant in variants]
    if all("measured" in variant.document for variant in variants):
        return "layer times", [variant.document["measured"]["layer_sum_ms"] for variant in variants]
    return "estimated", [variant.figure("latency_ms") for variant in variants]


def _accuracies(
    variants: Sequence[Variant], asked: str | None, notes: list[str]
) -> tuple[str | None, list[float | None], list[float | None]]:
    """`asked` may end in :lower or :higher, to say which is better."""
    names, found = list(variants[0].metrics), re.fullmatch(r"(?i)(.*?)(?::(lower|higher))?", asked or "")
    asked, better = (found[1], (found[2] or "").lower()) if found else (asked, "")
    known = (n for pattern in (_HIGHER, _LOWER) for n in names if pattern.fullmatch(n))
    name = plain_name(asked) if asked else next(known, None)
    if asked and name not in names:
        raise HaolineError(
            f"The baseline has no eval metric {asked}. Did you mean {nearest(asked, names) or 'to add --eval-metrics'}?"
        )
    if name is None and (others := [n for n in names if n != LATENCY]):
        notes.append(f"None of {text.listing(others)} is known as an accuracy. Name one with --accuracy-metric.")
    values = [variant.metrics.get(name or "") for variant in variants]
    if (base := values[0]) is None or name is None:
        return None, values, [None] * len(values)
    if better == "lower" or (not better and _LOWER.fullmatch(name)):
        return name, values, [None if value is None or not base else value / base - 1 for value in values]
    if not better and not _HIGHER.fullmatch(name):
        notes.append(f"A higher {name} is taken as better. If it is an error, write --accuracy-metric {name}:lower.")
    if len({value > 1 for value in values if value is not None}) > 1:
        raise HaolineError(f"{name} is a percentage for some variants and a fraction for others. Use one scale.")
    return name, values, [None if value is None else (base - value) / (100 if base > 1 else 1) for value in values]


def compare(variants: Sequence[Variant], accuracy_metric: str | None = None) -> Comparison:
    def setting(variant: Variant) -> object:
        scenario = variant.document["scenario"]
        return [scenario[key] for key in ("hardware", "batch_size", "sequence", "resolution")]

    differing = [variant.name for variant in variants[1:] if setting(variant) != setting(variants[0])]
    notes = [
        f"{text.listing(differing)}: another device or input size than the baseline's, so time and memory are "
        "not like for like."
    ] * bool(differing)
    source, latencies = _latencies(variants)
    if 0 < len(bare := [variant.name for variant in variants if not variant.metrics]) < len(variants):
        notes.append(f"No eval metrics name {text.listing(bare)}. Check the model column of the metrics.")
    if forced := {variant.document["scenario"]["precision"] for variant in variants} - {None}:
        notes.append(f"The precision is set to {', '.join(sorted(forced))}, which overrides the files' own.")
    if source != "measured" and any(LATENCY in variant.metrics for variant in variants):
        notes.append("Only some variants have a measured latency, so it is used for none.")
    deltas = [delta(variants[0].document, variant.document) for variant in variants[1:]]
    return Comparison(
        variants, deltas, source, latencies, *_accuracies(variants, accuracy_metric, notes), notes, not differing
    )

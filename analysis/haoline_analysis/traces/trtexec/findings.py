"""A run's warnings and errors as findings: one for each kind, in plain words, with the log's own line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from haoline_analysis.base import text
from haoline_analysis.model import Model
from haoline_analysis.report import Finding, Severity
from haoline_analysis.traces.trtexec.messages import AFTERMATH, KnownMessage, recognise
from haoline_analysis.traces.trtexec.run import Log, LogMessage, Run, file_name

_MOST_UNKNOWN = 20
_QUOTE_LENGTH = 300
_TITLE_LENGTH = 70
_SUBJECT_WORDS = 6
# Where in TensorRT's source a message came from, and its error code, tell a user nothing.
_ORIGIN = re.compile(
    r"^(Error\[\d+\]: |\d+: |ERROR: |\[[\w.]+\.(cpp|cc|h)::[^\]]*\] |[\w./]+\.cpp:\d+:? |In function \w+: |\[\d+\] )+"
)
_WRAPPER = re.compile(r"(?:[\w:]+: )?Error Code \d+: [\w ]+ \((.*?)\s?\)?$")
# A finding can be sent to an LLM, and folders give away who and where the user is. A layer's name has no such ending.
_FILE = re.compile(r"\.(onnx|engine|plan|trt|so|dll|json)\b|cache\W*$", re.IGNORECASE)

_PARSER_ERROR = KnownMessage(
    "node-refused",
    Severity.HIGH,
    "",
    "The ONNX parser refused a node",
    "TensorRT has the op, but not with these inputs or attributes.",
    "Fold the model's constants, export that part another way, or try a newer TensorRT.",
)


def findings(run: Run, model: Model | None = None) -> list[Finding]:
    """What went wrong or may, most severe first. With the model, a finding points to the node that it is about."""
    known: dict[KnownMessage, list[LogMessage]] = {}
    unknown: dict[tuple[bool, str], list[LogMessage]] = {}
    for message in run.messages:
        entry = recognise(message.text)
        if entry is None and message.op:
            entry = _PARSER_ERROR
        if entry:
            known.setdefault(entry, []).append(message)
        elif not AFTERMATH.search(message.text):
            unknown.setdefault((message.is_error, _subject(message)), []).append(message)
    found = [_of_known(entry, messages, run, model) for entry, messages in known.items()]
    found += _of_unknown(list(unknown.values()), run, model)
    if run.passed:
        # TensorRT logs errors that it then gets round.
        found = [replace(f, severity=Severity.WARNING) if f.severity is Severity.HIGH else f for f in found]
    elif not any(finding.severity is Severity.HIGH for finding in found):
        found += _unexplained(run, model)
    return sorted(found, key=lambda finding: finding.severity.rank)


def of_log(log: Log, model: Model | None) -> list[Finding]:
    """The chosen run's findings, and one more if it may not be of this model."""
    found = findings(log.run, model)
    if log.doubts:
        title = "The log may be of another build"
        remedy = "Run trtexec --loadEngine on this engine, and give that log."
        found.append(Finding("trtexec-other-build", Severity.WARNING, title, " ".join(log.doubts), remedy))
    return sorted(found, key=lambda finding: finding.severity.rank)


def _plain(message: LogMessage, length: int) -> str:
    said = _ORIGIN.sub("", message.text) or message.text
    if wrapped := _WRAPPER.match(said):
        said = wrapped[1] or said
    said = " ".join(map(_without_folders, said.split(" ")))
    return said if len(said) <= length else said[: length - 1] + "…"


def _without_folders(word: str) -> str:
    return file_name(word) if _FILE.search(file_name(word)) else word


def _subject(message: LogMessage) -> str:
    """Its first words, without those that hold a figure or a tensor's name and so vary from one line to the next."""
    words = (word.strip(".,:()") for word in _plain(message, _QUOTE_LENGTH).split())
    return " ".join([word for word in words if word.isalpha()][:_SUBJECT_WORDS]).lower()


def _hides_names(model: Model | None) -> bool:
    return model is not None and model.is_redacted


def _evidence(messages: Sequence[LogMessage], run: Run, model: Model | None) -> str:
    count = sum(run.messages[message] for message in messages)
    if _hides_names(model):
        return f"The log has {text.plural(count, 'such line')}, hidden because a line can hold names."
    places = list(dict.fromkeys(f"{message.node} ({message.op})".lstrip() for message in messages if message.op))
    sentences = [f"It is at {text.listing(places)}."] if places else []
    opening = "The log says" if count == 1 else f"The first of {count:,} such lines"
    sentences.append(f"{opening}: {_plain(messages[0], _QUOTE_LENGTH)}")
    return " ".join(sentences)


def _nodes(messages: Sequence[LogMessage], model: Model | None) -> tuple[int, ...]:
    names = {message.node for message in messages if message.node}
    if model is None or not names:
        return ()
    return tuple(index for index, node in enumerate(model.original.graph.nodes) if node.name in names)


def _of_known(entry: KnownMessage, messages: Sequence[LogMessage], run: Run, model: Model | None) -> Finding:
    description = f"{entry.cause} {_evidence(messages, run, model)}"
    nodes = _nodes(messages, model)
    remedy = entry.remedy_for(run.version)
    return Finding(f"trtexec-{entry.id}", entry.severity, entry.title, description, remedy, nodes)


def _of_unknown(groups: Sequence[Sequence[LogMessage]], run: Run, model: Model | None) -> Iterator[Finding]:
    remedy = "HaoLine has no advice for this message. Run trtexec with --verbose, and read the lines before it."
    groups = sorted(groups, key=lambda messages: not messages[0].is_error)
    for messages in groups[:_MOST_UNKNOWN]:
        first = messages[0]
        kind = "error" if first.is_error else "warning"
        title = f"Another {kind}"
        if not _hides_names(model):
            title = f"{kind.capitalize()}: {_plain(first, _TITLE_LENGTH)}"
        severity = Severity.HIGH if first.is_error else Severity.WARNING
        description = _evidence(messages, run, model)
        yield Finding(f"trtexec-{kind}", severity, title, description, remedy, subject=_subject(first))
    if rest := groups[_MOST_UNKNOWN:]:
        title = f"The log has {text.plural(len(rest), 'more kind')} of message"
        description = _evidence([messages[0] for messages in rest], run, model)
        yield Finding("trtexec-more", Severity.WARNING, title, description, "Search the log for [W] and [E].")


def _unexplained(run: Run, model: Model | None) -> Iterator[Finding]:
    """For a run that did not pass, and has no error that says why."""
    errors = [message for message in run.messages if message.is_error]
    if run.passed is False or errors:
        description = "The log does not say why."
        if run.printed_help:
            description = "It printed its help, as it does when it cannot make sense of its command line."
        if errors:
            description += f" {_evidence(errors, run, model)}"
        remedy = "Run it again with --verbose, and capture stderr too: trtexec ... > build.log 2>&1"
        yield Finding("trtexec-failed", Severity.HIGH, "trtexec failed", description, remedy)
    elif run.started and not run.printed_help:
        yield Finding(
            "trtexec-unfinished",
            Severity.WARNING,
            "The log ends before trtexec did",
            "It has no PASSED or FAILED line: trtexec is still running, or was killed, or the log was cut.",
            "If it was killed, look for an out-of-memory line in dmesg.",
        )

"""Models that are named by an address rather than a path: on the Hugging Face Hub, or in Ollama's store."""

from __future__ import annotations

import re
from pathlib import Path, PosixPath
from typing import NamedTuple
from urllib.parse import quote, unquote

from haoline_analysis.base.errors import HaolineError

# A Path has already folded the two slashes into one.
_SCHEME = re.compile(r"hf:/+(?:models/)?|(?P<web>(?:https?:/+)?(?:www\.)?(?:huggingface|hf)\.co/)", re.I)
_REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_TAG = r"(?::(?P<tag>[\w.-]+))?"
_PULL = r"refs/(?:pr|convert)/[^/]+"
_SHORT = re.compile(rf"{_REPOSITORY}{_TAG}(?:@(?P<revision>{_PULL}|[^/]+))?(?:/(?P<file>.*))?")
_WEB = re.compile(
    rf"{_REPOSITORY}{_TAG}(?:/(?:tree|blob|resolve|raw)/(?P<revision>{_PULL}|[^/]+)(?:/(?P<file>.*))?)?/?"
)


class Address(PosixPath):
    """A path that is shown as the address that it stands for, with both slashes."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)


class HubAddress(NamedTuple):
    repository: str  # OWNER/NAME
    revision: str | None = None
    file: str = ""  # or a folder within it
    tag: str = ""  # a GGUF file's quantization, as llama.cpp and Ollama take it

    @property
    def path(self) -> Path:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return Address(f"hf://{self.repository}{revision}/{self.file}")


def is_on_hub(path: Path) -> bool:
    """Tell whether an argument is a Hub address. A file of that name comes first."""
    return bool(_SCHEME.match(str(path).strip())) and not path.exists()


def hub_address(path: Path) -> HubAddress | None:
    """Read hf://OWNER/NAME[@REVISION][/FILE], or a URL as a browser shows it. None for anything else."""
    typed = str(path).strip()
    scheme = _SCHEME.match(typed)
    if scheme is None or path.exists():
        return None
    rest = typed[scheme.end() :]
    found = _WEB.fullmatch(re.sub(r"[?#].*", "", rest)) if scheme["web"] else _SHORT.fullmatch(rest)
    file = unquote(found["file"] or "") if found else ""
    if found is None or ".." in file.split("/") or found["repository"].startswith(("datasets/", "spaces/")):
        raise HaolineError(f"{Address(typed)} does not name a model. Write it as hf://OWNER/NAME[@REVISION][/FILE].")
    revision = unquote(found["revision"]) if found["revision"] else None
    return HubAddress(found["repository"].removesuffix(".git"), revision, file.strip("/"), found["tag"] or "")

"""Stream an answer through a provider's official SDK."""

from __future__ import annotations

import asyncio
import importlib
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from haoline_analysis import HaolineError
from haoline_analysis.base.errors import install_advice
from haoline_analysis.config.settings import Settings

if TYPE_CHECKING:
    from haoline_llm.digest import LlmPrompt

_MOST_TOKENS = 2000  # reasoning models spend part of it before they write
_LONGEST_ANSWER = 40_000  # characters; a server may ignore the limit
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

Emit = Callable[[str], None]


class LlmError(HaolineError):
    """The provider did not give a whole answer."""


async def _openai(client: Any, model: str, prompt: LlmPrompt, emit: Emit) -> str | None:
    messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
    ending = None
    stream = await client.chat.completions.create(
        model=model, messages=messages, max_completion_tokens=_MOST_TOKENS, stream=True
    )
    async with stream:
        async for chunk in stream:
            for choice in (chunk.choices or [])[:1]:
                emit((choice.delta and choice.delta.content) or "")
                ending = choice.finish_reason or ending
    return ending


async def _anthropic(client: Any, model: str, prompt: LlmPrompt, emit: Emit) -> str | None:
    messages = [{"role": "user", "content": prompt.user}]
    ending = None
    stream = await client.messages.create(
        model=model, system=prompt.system, messages=messages, max_tokens=_MOST_TOKENS, stream=True
    )
    async with stream:
        async for event in stream:
            if event.type == "content_block_delta" and event.delta.type == "text_delta":
                emit(event.delta.text)
            elif event.type == "message_delta":
                ending = event.delta.stop_reason or ending
    return ending


@dataclass(frozen=True)
class Provider:
    client: str
    url: str
    model: str
    stream: Callable[[Any, str, LlmPrompt, Emit], Awaitable[str | None]]  # gives the reason that the answer ended


PROVIDERS: Mapping[str, Provider] = {
    "openai": Provider("AsyncOpenAI", "https://api.openai.com/v1", "gpt-6.2-sol", _openai),
    "anthropic": Provider("AsyncAnthropic", "https://api.anthropic.com", "claude-sonnet-5-6", _anthropic),
}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    url: str
    model: str
    timeout_s: float

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def key_variable(self) -> str:
        return f"{self.provider.upper()}_API_KEY"

    def __str__(self) -> str:
        return f"{self.model} at {self.host}"


def configured_endpoint(settings: Settings, by_key: bool = False) -> Endpoint | None:
    """Give the LLM that the settings name, if any.

    `by_key` lets an API key in the environment choose the provider, where a key press still has to follow.
    """
    keyed = next((name for name in PROVIDERS if by_key and os.environ.get(f"{name.upper()}_API_KEY")), None)
    name = settings["llm.provider"] or ("openai" if settings["llm.base_url"] else keyed)
    if name is None:
        return None
    url = (
        (settings["llm.base_url"] or os.environ.get(f"{name.upper()}_BASE_URL") or PROVIDERS[name].url)
        .strip()
        .rstrip("/")
    )
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise HaolineError("The LLM base URL is not an http or https address. Write it like http://localhost:8080/v1.")
    # One SDK wants /v1 in the address and the other adds it.
    if name == "anthropic":
        url = url.removesuffix("/v1")
    elif not parts.path:
        url += "/v1"
    return Endpoint(name, url, settings["llm.model"] or PROVIDERS[name].model, settings["llm.timeout"])


def _connect(endpoint: Endpoint, key: str) -> tuple[ModuleType, Any]:
    try:
        sdk = importlib.import_module(endpoint.provider)
    except ImportError:
        raise LlmError(f"The {endpoint.provider} package is missing. {install_advice('llm')}") from None
    # A request for this machine must not leave it through a proxy.
    http = sdk.DefaultAsyncHttpxClient(trust_env=urlsplit(endpoint.url).hostname not in _LOOPBACK)
    make = getattr(sdk, PROVIDERS[endpoint.provider].client)
    return sdk, make(base_url=endpoint.url, api_key=key, timeout=endpoint.timeout_s, max_retries=1, http_client=http)


async def ask(endpoint: Endpoint, prompt: LlmPrompt, on_text: Emit) -> str:
    """Send the prompt, and give the answer. `on_text` is given the whole answer so far, each time that it grows."""
    key = os.environ.get(endpoint.key_variable, "").strip()
    answer = ""
    if not key and endpoint.url == PROVIDERS[endpoint.provider].url:
        raise LlmError(f"There is no API key for {endpoint.host}. Set {endpoint.key_variable}.")

    def emit(piece: str) -> None:
        nonlocal answer
        answer += piece
        if len(answer) > _LONGEST_ANSWER:
            raise LlmError(f"{endpoint.host} would not stop writing. Try another model.")
        if piece:
            on_text(answer)

    sdk, client = await asyncio.to_thread(_connect, endpoint, key or "none")  # importing an SDK takes a second or two
    try:
        async with client:
            ending = await PROVIDERS[endpoint.provider].stream(client, endpoint.model, prompt, emit)
    except LlmError:
        raise
    except Exception as error:  # a broken stream raises whatever its transport or parser does
        raise LlmError(_explained(error, sdk, endpoint).replace(key or "\0", "***")) from None
    if ending in ("length", "max_tokens"):
        raise LlmError("The answer was cut off at the length limit. Try again, or try another model.")
    if ending not in ("stop", "end_turn") or not answer.strip():
        raise LlmError(f"The stream from {endpoint.host} ended before the answer did. Try again.")
    return answer


def _explained(error: Exception, sdk: ModuleType, endpoint: Endpoint) -> str:
    """A server's own words are left out of an auth error, where they may quote the key."""
    host = endpoint.host
    status = getattr(error, "status_code", None)
    if status in (401, 403):
        return f"{host} refused the API key (HTTP {status}). Check {endpoint.key_variable}."
    if status == 429:
        return f"{host} has a rate limit or quota that was reached (HTTP 429). Wait, or check the account."
    if status == 404:
        return f"{host} has no such model or address (HTTP 404). Check --llm-model and --llm-base-url."
    if isinstance(error, sdk.APITimeoutError) or "Timeout" in type(error).__name__:
        return f"{host} timed out after {endpoint.timeout_s:g} s. Try again, or raise the llm.timeout setting."
    if isinstance(status, int) and status >= 400:
        body = getattr(error, "body", None)
        body = body.get("error", body) if isinstance(body, dict) else body
        reason = str(body.get("message", "") if isinstance(body, dict) else "").replace(
            os.environ.get(endpoint.key_variable) or "\0", "***"
        )
        return (
            f"{host} answered HTTP {status}{f' ({reason[:140]})' if reason else ''}. Check the model, or try again "
            "later."
        )
    return f"The connection to {host} failed or broke off. Check that the server is running, and try again."

"""Failed requests: what went wrong, and the one retry policy. The clients' own retries are off."""

import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Literal, TypeVar

from langchain_core.exceptions import (
    ContextOverflowError,
    ModelConnectionError,
    ModelTimeoutError,
    OutputParserException,
)
from pydantic import ValidationError
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    wait_exponential,
    wait_random,
)

from graph_nerve.core.errors import SetupError
from graph_nerve.core.text import as_text, shorten
from graph_nerve.machine.network import proxy_for
from graph_nerve.models.keys import mask_for
from graph_nerve.models.providers import Generator

FaultKind = Literal["transient", "overflow", "malformed", "no_tools", "no_schema", "fatal"]

_MALFORMED = (
    r"tool_use_failed|json_validate_failed|(error parsing|failed to parse) tool call"
    r"|does not match the expected \S+ format"
)
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|ContextWindowExceeded|request too large|maximum prompt length|context length of only"
    r"|\b(input|prompt|request|messages?|conversation)( is| was| are)? too (long|large)"
    r"|\b(exceed\w*|(larger|longer|greater|more) than|overflows?)\W+([\w']+\W+){0,5}"
    r"(context.(window|length|size|limit)|max\w*.(model|seq\w*|input).len)"
    r"|context\W+(\w+\W+)?overflow|context.(window|length|size|limit)\W+(\w+\W+){0,3}exceeded"
    r"|(input|prompt).tokens?\W+(\w+\W+){0,3}exceed|too many (input )?tokens in"
    r"|reduce the length of the (messages|prompt)|`inputs` (tokens|must have less)"
)
_NO_TOOLS = (
    r"(not support|unsupported|n't support)\W+(\w+\W+){0,3}(tools?|function.calling)\b"
    r"|\b(tools?|function.calling)\W+(\w+\W+){0,2}(not (supported|enabled)|unsupported)"
    r"|tools param requires --jinja|enable-auto-tool-choice|no endpoints.{0,30}tool use"
)
_TIMEOUTS = ("APITimeoutError", "ConnectTimeout", "ReadTimeout", "WriteTimeout", "PoolTimeout")
_NO_SCHEMA = r"response_format|json.schema|grammar|output(_config)?.format|schema is too complex"
_FILTERED = r"content_filter|content.(management )?policy|content exists risk|flagged"
_NO_MODEL = r"model_decommissioned|model_not_found|model \S+ not found"


class ProviderFault(SetupError):
    """A request has failed. Its `kind` says what may help."""

    def __init__(self, kind: FaultKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after


class Unsent(Exception):
    """A client has refused its settings or a request, before it sent anything."""


def classify(
    error: Exception, name: str, generator: Generator | None, *, has_answered: bool = False
) -> ProviderFault:
    """Turns a client's error into a fault, by status and text: all that the clients share."""
    status = getattr(error, "status_code", None)
    body = getattr(error, "body", None)
    said = _extract_message(body) or error
    proxy = proxy_for(generator.url) if generator else None
    proxy = proxy and proxy.rpartition("@")[2].rpartition("//")[2].rstrip("/")  # No password.
    route = f"{name}, through the proxy {proxy}" if proxy and type(error) is not Unsent else name
    variables = generator.provider.keys if generator else ()
    # Masked before it is shortened: half a key would no longer be recognised.
    masked = mask_for(keys=variables)(str(said))
    summary = shorten(" ".join(masked.split()), 500) or type(error).__name__
    ollama = generator if generator and generator.provider.client == "ollama" else None

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, f"{error} {body}"[:5000], re.IGNORECASE))

    def fault(kind: FaultKind, cure: str) -> ProviderFault:
        asked = re.search(r"retryDelay\W+([\d.]+)s", str(body))  # Gemini's way.
        wait = _retry_after(error) or (float(asked[1]) if asked else None)
        return ProviderFault(kind, f"{route}: {cure} ({summary})", wait)

    if isinstance(error, Unsent):
        return fault("fatal", "its client refuses a setting: check the flags and model_options")
    if says(_MALFORMED) or isinstance(error, OutputParserException):
        return ProviderFault("malformed", summary)
    if isinstance(error, ValidationError) and says("tool_calls"):  # The client can't parse it.
        return ProviderFault("malformed", "its arguments are not a JSON object")
    is_long = says("request too large") if status == 429 else says(_OVERFLOW)
    if status == 413 or is_long or isinstance(error, ContextOverflowError):
        return fault("overflow", "the request is too long: shorten the prompt or the actions")
    if status == 402 or says("insufficient_quota|credit balance is too low"):
        return fault("fatal", "the account is out of credit: top it up, or use another generator")
    if status in (400, 403) and says(_FILTERED):
        return fault("fatal", "a content filter stopped it: reword the task")
    is_unreachable = _caused_by(error, "ConnectError", "ConnectionRefusedError", "ProxyError")
    # A vendor's error is JSON, so any other page is the proxy's own.
    is_from_proxy = status in (403, 407, 502, 503, 504) and not isinstance(body, dict | list)
    if proxy and (is_unreachable or is_from_proxy or status == 407):
        route = name
        cure = f"the proxy {proxy} is in the way: check it, or name the server in NO_PROXY"
        return fault("transient" if has_answered else "fatal", cure)
    if status in (401, 403) or (
        status == 400 and says(r"API.key.(not.|in)valid|incorrect API key")
    ):
        advice = generator.advise_on_key() if generator else "check the key"
        return fault("fatal", f"the server refused the key: {advice}")
    if says(_NO_TOOLS):
        return fault("no_tools", "the model has no tool calls: use --call-format json or xml")
    is_about_tools = says(r"input_schema|\btools[.\[]|schema for function")
    if status in (400, 422, 500, 501) and says(_NO_SCHEMA) and not is_about_tools:
        return fault("no_schema", "the server takes no JSON schema: use --call-format xml")
    if status == 404 or says(_NO_MODEL):
        cure = f"run `ollama pull {ollama.model}`" if ollama else "check its name and the address"
        return fault("fatal", f"the server has no such model: {cure}")
    if _caused_by(error, "InvalidURL", "UnsupportedProtocol"):
        return fault("fatal", "check the address")
    if _caused_by(error, "SSLError", "SSLCertVerificationError"):
        return fault("fatal", "no secure connection: check the address, or set SSL_CERT_FILE")
    if is_unreachable or type(error) is ConnectionError:
        where = f" at {generator.url}" if generator and generator.url else ""
        cure = "start it with `ollama serve`" if ollama else "start it, or check the address"
        # A server that has answered may be restarting. One that never has is probably not running.
        kind: FaultKind = "transient" if has_answered else "fatal"
        return ProviderFault(kind, f"{route}: can't reach the server{where}: {cure}")
    if isinstance(error, TimeoutError | ModelTimeoutError) or _caused_by(error, *_TIMEOUTS):
        return fault("transient", "the server is too slow: try later, or raise --request-timeout")
    if isinstance(status, int):
        # An error inside a stream has the stream's status, or -1 from Ollama.
        is_transient = status in (-1, 200, 408, 409, 429) or status >= 500
    else:
        # With a client of ours, an error that has no status is a reply cut off or garbled.
        is_transient = generator is not None or isinstance(error, ModelConnectionError | OSError)
    if is_transient:
        return fault("transient", "the server is failing or busy: try again later")
    return fault("fatal", "the request was refused")


def _extract_message(body: object) -> str:
    """Returns the message in an error's body, however the vendor wraps it."""
    if isinstance(body, list):
        return "; ".join(map(_extract_message, body))
    if not isinstance(body, dict):
        return str(body or "")
    said = next((body[key] for key in ("error", "message", "detail") if body.get(key)), None)
    passed_on = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
    return f"{_extract_message(said) if said else as_text(body)} {passed_on or ''}".strip()


def _caused_by(error: BaseException | None, *names: str) -> bool:
    """Checks an error's causes by class name, since two HTTP libraries use the same names."""
    return error is not None and (
        type(error).__name__ in names or _caused_by(error.__cause__ or error.__context__, *names)
    )


def _retry_after(error: Exception) -> float | None:
    # Ollama's client keeps the response only on the error that it was handling.
    response = getattr(error, "response", None) or getattr(error.__context__, "response", None)
    header = getattr(response, "headers", {}).get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    except ValueError:
        return None


T = TypeVar("T")

LONGEST_WAIT = 120
_back_off = wait_exponential(0.5, max=30) + wait_random(0, 0.25)


def with_retries(
    request: Callable[[], T],
    retries: int,
    sleep: Callable[[float], None],
    notify: Callable[[str], None],
) -> T:
    """Calls `request`, and retries it after each transient `ProviderFault`."""

    def give_up(state: RetryCallState) -> bool:
        fault = _fault(state)
        if (fault.retry_after or 0) > LONGEST_WAIT:
            fault.args = (f"{fault}; it asks to wait {fault.retry_after:.0f} s",)
            return True
        return fault.kind != "transient" or state.attempt_number > retries

    def announce(state: RetryCallState) -> None:
        attempt = f"retry {state.attempt_number} of {retries} in {state.upcoming_sleep:.1f} s"
        notify(f"{_fault(state)}; {attempt}")

    return Retrying(
        retry=retry_if_exception_type(ProviderFault),
        stop=give_up,
        wait=lambda state: max(_fault(state).retry_after or 0, _back_off(state)),
        sleep=sleep,
        before_sleep=announce,
        reraise=True,
    )(request)


def _fault(state: RetryCallState) -> ProviderFault:
    fault = state.outcome.exception() if state.outcome else None
    assert isinstance(fault, ProviderFault)
    return fault

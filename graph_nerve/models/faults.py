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
from graph_nerve.models.headers import header_secrets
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
_NO_SCHEMA = (
    r"response_format|json.schema|grammar|output(_config)?.format|schema is too complex"
    r"|too many (parameters with union types|optional parameters|states for serving)"
)
_NO_CREDIT = (
    r"insufficient_quota|credit balance is too low|reached your specified (\w+ )?API usage limits"
    r"|key limit exceeded|spending limit"
)
_FILTERED = r"content_filter|content.(management )?policy|content exists risk|flagged"
_NO_MODEL = r"model_decommissioned|model_not_found|model \S+ not found"
_BAD_KEY = r"API.key.(not.|in)valid|incorrect API key"


class ProviderFault(SetupError):
    """A request has failed. Its `kind` says what may help."""

    def __init__(self, kind: FaultKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.is_rate_limit = False
        self.is_outage = kind == "transient"
        """Whether the provider is down or out of quota, so that another could take the request."""


def is_outage(error: BaseException) -> bool:
    return isinstance(error, ProviderFault) and error.is_outage


def _as_outage(fault: ProviderFault) -> ProviderFault:
    fault.is_outage = True
    return fault


class Unsent(Exception):
    """A client has refused its settings or a request, before it sent anything."""


def classify(
    error: Exception, name: str, generator: Generator | None, *, has_answered: bool = False
) -> ProviderFault:
    """Turns a client's error into a fault, by its status and text, which every client gives."""
    failure = _Failure(error, name, generator, has_answered)
    return (
        failure.content_fault()
        or failure.proxy_fault()
        or failure.setup_fault()
        or failure.connection_fault()
        or failure.other_fault()
    )


def summarise(error: Exception, generator: Generator | None) -> str:
    """Returns the server's own message as one short line, with any keys masked."""
    message = str(_extract_message(getattr(error, "body", None)) or error)
    variables = generator.provider.keys if generator else ()
    # Masked before it is shortened: half a key would no longer be recognised.
    masked = mask_for(header_secrets(generator) if generator else (), variables)(message)
    return shorten(" ".join(masked.split()), 500) or type(error).__name__


class _Failure:
    """A client's error. Each `*_fault` method knows one group of causes, and else returns None."""

    def __init__(
        self, error: Exception, name: str, generator: Generator | None, has_answered: bool
    ) -> None:
        self.error = error
        self.name = name
        self.generator = generator
        self.status = getattr(error, "status_code", None)
        self.body = getattr(error, "body", None)
        self.summary = summarise(error, generator)
        self.proxy = _proxy_host(generator)
        self.subject = name
        if self.proxy and not isinstance(error, Unsent):
            self.subject = f"{name}, through the proxy {self.proxy}"
        self.ollama = generator if generator and generator.provider.client == "ollama" else None
        self.is_unreachable = _caused_by(
            error, "ConnectError", "ConnectionRefusedError", "ProxyError"
        )
        # A server that has answered may be restarting. One that never has is probably not running.
        self.outage: FaultKind = "transient" if has_answered else "fatal"

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, f"{self.error} {self.body}"[:5000], re.IGNORECASE))

    def fault(self, kind: FaultKind, cure: str, subject: str = "") -> ProviderFault:
        message = f"{subject or self.subject}: {cure} ({self.summary})"
        wait = _retry_after(self.error)
        if not wait:
            delay = re.search(r"retryDelay\W+([\d.]+)s", str(self.body))  # As Gemini writes it.
            wait = float(delay[1]) if delay else None
        fault = ProviderFault(kind, message, wait)
        fault.is_rate_limit = kind == "transient" and self.status == 429
        return fault

    def content_fault(self) -> ProviderFault | None:
        """Finds what is wrong with this request or its reply, or an account with no credit."""
        if isinstance(self.error, Unsent):
            cure = "its client refuses a setting: check the flags and model_options"
            return self.fault("fatal", cure)
        if self.says(_MALFORMED) or isinstance(self.error, OutputParserException):
            return ProviderFault("malformed", self.summary)
        if isinstance(self.error, ValidationError) and self.says("tool_calls"):
            return ProviderFault("malformed", "its arguments are not a JSON object")
        # A rate limit speaks of too many tokens as well, so a 429 must say more.
        is_long = self.says("request too large" if self.status == 429 else _OVERFLOW)
        if self.status == 413 or is_long or isinstance(self.error, ContextOverflowError):
            cure = "the request is too long: shorten the prompt or the actions"
            return self.fault("overflow", cure)
        if self.status == 402 or self.says(_NO_CREDIT):
            cure = "the account is out of credit: top it up, or use another generator"
            return _as_outage(self.fault("fatal", cure))
        if self.status in (400, 403) and self.says(_FILTERED):
            return self.fault("fatal", "a content filter stopped it: reword the task")
        return None

    def proxy_fault(self) -> ProviderFault | None:
        # A vendor's error is JSON, so any other page is the proxy's own.
        is_json = isinstance(self.body, dict | list)
        is_from_proxy = self.status == 407 or (self.status in (403, 502, 503, 504) and not is_json)
        if self.proxy and (self.is_unreachable or is_from_proxy):
            cure = f"the proxy {self.proxy} is in the way: check it, or name the server in NO_PROXY"
            return _as_outage(self.fault(self.outage, cure, subject=self.name))
        return None

    def setup_fault(self) -> ProviderFault | None:
        """Finds a wrong key, call format or model name."""
        if self.status in (401, 403) or (self.status == 400 and self.says(_BAD_KEY)):
            advice = self.generator.advise_on_key() if self.generator else "check the key"
            return self.fault("fatal", f"the server refused the key: {advice}")
        if self.says(_NO_TOOLS):
            cure = "the model has no tool calls: use --call-format json or xml"
            return self.fault("no_tools", cure)
        is_about_tools = self.says(r"input_schema|\btools[.\[]|schema for function")
        if self.status in (400, 422, 500, 501) and self.says(_NO_SCHEMA) and not is_about_tools:
            return self.fault("no_schema", "the server takes no JSON schema: use --call-format xml")
        if self.status == 404 or self.says(_NO_MODEL):
            cure = "check its name and the address"
            if self.ollama:
                cure = f"run `ollama pull {self.ollama.model}`"
            return self.fault("fatal", f"the server has no such model: {cure}")
        return None

    def connection_fault(self) -> ProviderFault | None:
        error = self.error
        if _caused_by(error, "InvalidURL", "UnsupportedProtocol"):
            return self.fault("fatal", "check the address")
        if _caused_by(error, "SSLError", "SSLCertVerificationError"):
            cure = "no secure connection: check the address, or set SSL_CERT_FILE"
            return self.fault("fatal", cure)
        if self.is_unreachable or type(error) is ConnectionError:
            where = f" at {self.generator.url}" if self.generator and self.generator.url else ""
            cure = "start it, or check the address"
            if self.ollama:
                cure = "start it with `ollama serve`"
            message = f"{self.subject}: can't reach the server{where}: {cure}"
            return _as_outage(ProviderFault(self.outage, message))
        if isinstance(error, TimeoutError | ModelTimeoutError) or _caused_by(error, *_TIMEOUTS):
            cure = "the server is too slow: try later, or raise --request-timeout"
            return self.fault("transient", cure)
        return None

    def other_fault(self) -> ProviderFault:
        if isinstance(self.status, int):
            # An error inside a stream has the stream's status, or -1 from Ollama.
            is_transient = self.status in (-1, 200, 408, 409, 429) or self.status >= 500
        elif self.generator:
            # With a client of ours, an error that has no status is a reply cut off or garbled.
            is_transient = True
        else:
            is_transient = isinstance(self.error, ModelConnectionError | OSError)
        if is_transient:
            return self.fault("transient", "the server is failing or busy: try again later")
        return self.fault("fatal", "the request was refused")


def _proxy_host(generator: Generator | None) -> str:
    """Returns the host and port of the generator's proxy, without its password, or ""."""
    url = proxy_for(generator.url) if generator else None
    return (url or "").rpartition("@")[2].rpartition("//")[2].rstrip("/")


def _extract_message(body: object) -> str:
    """Returns the message in an error's body, however the vendor wraps it."""
    if isinstance(body, list):
        return "; ".join(map(_extract_message, body))
    if not isinstance(body, dict):
        return str(body or "")
    inner = body.get("error") or body.get("message") or body.get("detail")
    message = _extract_message(inner) if inner else as_text(body)
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # A router passes on its vendor's error.
        message += f" {metadata['raw']}"
    return message.strip()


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

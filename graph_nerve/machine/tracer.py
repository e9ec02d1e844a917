"""Finding out who traces a run: OpenTelemetry's tracer, and LangChain's callbacks."""

import atexit
import logging
import os
import sys
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from graph_nerve.core.errors import SetupError, needs_extra

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from opentelemetry.trace import Tracer

EXIT_SECONDS = 1
_SWITCHES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


def find_tracer() -> "Tracer | None":
    """Returns None if tracing is off. Raises `SetupError` if it is on, but can't be set up."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    if "opentelemetry.sdk.trace" in sys.modules:
        from opentelemetry import trace

        if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            return trace.get_tracer("graph-nerve")
    settings = {name: text for name, text in os.environ.items() if name.startswith("OTEL_")}
    if not any(map(settings.get, _SWITCHES)) or settings.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    with needs_extra("otel", "tracing"):
        return _make_tracer(frozenset(settings.items()))


def captures_content() -> bool:
    value = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return value.strip().lower() in ("true", "span_only", "span_and_event")


@cache
def _make_tracer(settings: frozenset[tuple[str, str]]) -> "Tracer":
    """The SDK reads the variables itself. `settings` only tells one set-up from another."""
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    try:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "graph-nerve"}))
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").split(","):
            provider.add_span_processor(BatchSpanProcessor(_make_exporter(name.strip())))
    except (ValueError, OSError) as error:
        raise SetupError(f"an OTEL_ variable is wrong ({type(error).__name__}): mend it") from None
    failures = _FailureHandler()
    logging.getLogger("opentelemetry").addHandler(failures)
    atexit.register(_flush, provider, failures)
    return provider.get_tracer("graph-nerve")


def _make_exporter(name: str) -> Any:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    general_protocol = os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or general_protocol
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr)  # Stdout is for the result, or for MCP.
    if name != "otlp" or protocol == "grpc":
        raise SetupError("spans go out as OTLP over HTTP, or to the console: use port 4318")
    return OTLPSpanExporter()


class _FailureHandler(logging.Handler):
    """Notes that an export failed, in place of the exporter's lines on every retry."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.is_over = threading.Event()
        self.has_failed = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("opentelemetry.exporter"):
            if not self.has_failed:
                print("warning: the collector takes no spans: check OTEL_*", file=sys.stderr)
            self.has_failed = True
            self.is_over.set()


def _flush(provider: Any, failures: _FailureHandler) -> None:
    """Sends the last spans, but gives up at the first failure, or after `EXIT_SECONDS`."""

    def send() -> None:
        provider.force_flush()
        failures.is_over.set()

    failures.is_over.clear()
    threading.Thread(target=send, daemon=True).start()
    failures.is_over.wait(EXIT_SECONDS)


def is_traced(config: "RunnableConfig") -> bool:
    """Checks for a LangChain callback handler. With none, their overhead can be skipped."""
    return bool(getattr(config.get("callbacks"), "handlers", True))

"""The connection to Temporal. It only ever sees a run's id."""

import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal

from graph_nerve.core.errors import SetupError, needs_extra
from graph_nerve.core.text import first_line, shorten
from graph_nerve.store.database import Database

with needs_extra("cluster", "a queue"):
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
    from temporalio.service import RPCError

WORKFLOW = "graph-nerve-run"

# Without a handler Python prints the SDK's warnings. We report errors in one line instead.
logging.getLogger("temporalio").addHandler(logging.NullHandler())


def require_shared_store() -> None:
    if not os.environ.get("GRAPH_NERVE_DB"):
        raise SetupError(
            "workers share their runs through PostgreSQL: set GRAPH_NERVE_DB, "
            "like postgresql://user:password@host/database"
        )


def task_queue(name: str, database: Database) -> str:
    """Returns Temporal's queue name. The store's id in it keeps other stores' workers away."""
    [(store_id,)] = database.execute("SELECT id FROM store")
    return f"{name}@{store_id}"


async def connect() -> Client:
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    telemetry = TelemetryConfig(logging=LoggingConfig("ERROR", forwarding))
    with explain_errors():
        settings = ClientConfig.load_client_connect_config()
        settings.setdefault("target_host", "localhost:7233")
        client = await Client.connect(**settings, runtime=Runtime(telemetry=telemetry))
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request)
        return client


@contextmanager
def explain_errors() -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, ValueError, OSError) as error:
        quoted = re.findall(r'(?:message|error): "?([^"{}]+)', str(error))  # The SDK's Rust text.
        cause = shorten(first_line(quoted[-1] if quoted else error), 200)
        raise SetupError(
            f"can't use Temporal ({cause}): start it, or check TEMPORAL_ADDRESS, "
            "TEMPORAL_NAMESPACE and the TLS settings; an API key turns TLS on"
        ) from None


@contextmanager
def open_queue(name: str, database: Database) -> Iterator[Callable[[str], None]]:
    """Yields a function that asks for a worker to take a run.

    Call it while holding the run, and only then store the run as queued. The worker waits for the
    hold to end and skips a run that is not queued, so a crash in between leaves no run stuck.
    """
    with start_blocking_portal() as portal:
        client, queue = portal.call(connect), task_queue(name, database)

        def call_worker(run_id: str) -> None:
            call_id = f"{run_id}/{secrets.token_hex(4)}"  # The last one may still be open.
            with explain_errors():
                portal.call(
                    partial(client.start_workflow, WORKFLOW, run_id, id=call_id, task_queue=queue)
                )

        yield call_worker

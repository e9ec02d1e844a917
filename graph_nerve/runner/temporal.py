"""The connection to Temporal, which is told nothing of a run but its id."""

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

# Else Python prints the SDK's warnings, where we give one line.
logging.getLogger("temporalio").addHandler(logging.NullHandler())


def require_shared_store() -> None:
    if not os.environ.get("GRAPH_NERVE_DB"):
        raise SetupError(
            "workers share their runs through PostgreSQL: set GRAPH_NERVE_DB, "
            "like postgresql://user:password@host/database"
        )


def task_queue(name: str, database: Database) -> str:
    """With the store's id, so that no worker of another store takes a run and finds nothing."""
    [(store_id,)] = database.execute("SELECT id FROM store")
    return f"{name}@{store_id}"


async def connect() -> Client:
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    telemetry = TelemetryConfig(logging=LoggingConfig("ERROR", forwarding))
    with explained():
        settings = ClientConfig.load_client_connect_config()
        settings.setdefault("target_host", "localhost:7233")
        client = await Client.connect(**settings, runtime=Runtime(telemetry=telemetry))
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request)
        return client


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, ValueError, OSError) as error:
        quoted = re.findall(r'(?:message|error): "?([^"{}]+)', str(error))  # A Rust value's core.
        cause = shorten(first_line(quoted[-1] if quoted else error), 200)
        raise SetupError(
            f"can't use Temporal ({cause}): start it, or check TEMPORAL_ADDRESS, "
            "TEMPORAL_NAMESPACE and the TLS settings; an API key turns TLS on"
        ) from None


@contextmanager
def open_queue(name: str, database: Database) -> Iterator[Callable[[str], None]]:
    """A function that has a worker sent to a run.

    Call it while holding the run, and then store that the run is queued: the worker waits for
    that, and leaves alone a run that is not. So a crash in between strands nothing.
    """
    with start_blocking_portal() as portal:
        client, queue = portal.call(connect), task_queue(name, database)

        def call_worker(run_id: str) -> None:
            call = f"{run_id}/{secrets.token_hex(4)}"  # An earlier one may not have closed yet.
            with explained():
                portal.call(
                    partial(client.start_workflow, WORKFLOW, run_id, id=call, task_queue=queue)
                )

        yield call_worker

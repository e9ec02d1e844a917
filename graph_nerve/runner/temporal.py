"""The connection to Temporal, which is told nothing of a run but its id."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal

from graph_nerve.core.errors import SetupError, needs_extra
from graph_nerve.core.text import first_line, shorten

with needs_extra("cluster", "a queue"):
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError

WORKFLOW = "graph-nerve-run"


def require_shared_store() -> None:
    if not os.environ.get("GRAPH_NERVE_DB"):
        raise SetupError(
            "workers share their runs through PostgreSQL: set GRAPH_NERVE_DB, "
            "like postgresql://user:password@host/database"
        )


async def connect() -> Client:
    with explained():
        settings = ClientConfig.load_client_connect_config()
        settings.setdefault("target_host", "localhost:7233")
        return await Client.connect(**settings)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (RPCError, RuntimeError, ValueError, OSError) as error:
        cause = shorten(first_line(error), 200)
        raise SetupError(
            f"can't use Temporal ({cause}): start it, or check TEMPORAL_ADDRESS, "
            "TEMPORAL_NAMESPACE and the TLS and key settings"
        ) from None


@contextmanager
def open_queue(name: str) -> Iterator[Callable[[str], None]]:
    """A function that has a worker sent to a run.

    Call it while holding the run, and then store that the run is queued: the worker waits for
    that, and leaves alone a run that is not. So a crash in between strands nothing.
    """
    with start_blocking_portal() as portal:
        client = portal.call(connect)

        def call_worker(run_id: str) -> None:
            call = f"{run_id}/{secrets.token_hex(4)}"  # An earlier one may not have closed yet.
            with explained():
                portal.call(
                    partial(client.start_workflow, WORKFLOW, run_id, id=call, task_queue=name)
                )

        yield call_worker

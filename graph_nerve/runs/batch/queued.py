"""A batch for workers."""

import hashlib
from collections.abc import Callable, Iterator, Mapping

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.runs.batch.plan import Plan
from graph_nerve.runs.execution.attach import Files, read_attachments
from graph_nerve.runs.queue.submit import submit


class QueuedBatch(Mapping[str, RunConfig]):
    """The configurations of a plan's good rows, by run id. Each is made when it is read."""

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan, self._count = plan, 0
        for row, _ in plan.check_rows():
            suffix = str(row.number)
            if row.files:  # So that a changed file is a new row, and an added one shifts no other.
                digest = hashlib.sha256(ascii((row.files, sorted(row.variables.items()))).encode())
                suffix = f"{digest.hexdigest()[:12]}-{plan.count_repeat(digest.digest())}"
            row.run = RunSummary(run_id=f"{name}-{suffix}", status="queued")
            plan.save(row)
            self._count += 1

    def __getitem__(self, run_id: str) -> RunConfig:
        return self._plan.config_of(self._plan.find(run_id))

    def __iter__(self) -> Iterator[str]:
        return (row.run.run_id for row in self._plan if not row.problem)

    def __len__(self) -> int:
        return self._count

    def submit(self, queue: str, notify: Callable[[str], object]) -> Iterator[str]:
        """Queues the good rows, and yields each id once its run is stored."""
        return submit(self, self._plan.options.attach, queue, notify, self._read_files)

    def _read_files(self, run_id: str, mask: Mask) -> Files | None:
        row = self._plan.find(run_id)
        try:
            return read_attachments(self._plan.files.read(row), mask)
        except UsageError as error:
            row.fail(mask(str(error)))
            self._plan.save(row)
            return None

"""Reading the summary that was stored when a run stopped, in any format."""

from typing import Any

from graph_nerve.core.run import RunSummary


def read_summary(data: Any) -> RunSummary:
    """The earliest summaries have one `approval` in place of the list."""
    if isinstance(data, dict) and data.get("approval") and not data.get("approvals"):
        data = data | {"approvals": [data["approval"]]}
    return RunSummary.model_validate(data)

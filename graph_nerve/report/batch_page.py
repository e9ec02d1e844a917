"""Rendering the page of a batch."""

from collections.abc import Iterator
from datetime import UTC, datetime

from graph_nerve.report.page import make_environment, read_asset
from graph_nerve.runs.batch.batch import Batch, format_counts
from graph_nerve.views.summaries import format_generator
from graph_nerve.views.text import format_usage


def render_batch(batch: Batch) -> Iterator[str]:
    """Yields the page in pieces, since it has a line for each row."""
    summary = batch.summary()
    template = make_environment().get_template("batch.html")
    return template.generate(
        batch=summary,
        started=datetime.fromtimestamp(summary.started, UTC),
        generator=format_generator(summary),
        counts=format_counts(summary.counts),
        usage=format_usage(summary.usage),
        results=batch.results(),
        style=read_asset("report.css"),
    )

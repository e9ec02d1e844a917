"""Rendering the page's screens, in the report's style and with nothing from outside."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from graph_nerve.core.run import RunSummary
from graph_nerve.report.page import read_asset, render, reveal_unprintable
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of
from graph_nerve.views.text import format_cost, format_count

_TEMPLATES = Path(__file__).parent / "templates"
_IDIOMORPH = Path(__file__).parent / "vendor" / "idiomorph-0.8.0.min.js"


class Screens:
    """The templates, with the styles and scripts that the content security policy allows."""

    def __init__(self) -> None:
        styles = [read_asset("report.css"), read_asset(_TEMPLATES / "web.css")]
        scripts = [read_asset("report.js"), read_asset(_TEMPLATES / "live.js")]
        scripts.append(read_asset(_IDIOMORPH))
        lists, fields = read_asset(_TEMPLATES / "lists.css"), read_asset(_TEMPLATES / "fields.js")
        styles.append(lists)
        drafts = read_asset(_TEMPLATES / "drafts.js")
        scripts += [fields, drafts]
        self._environment = Environment(
            loader=FileSystemLoader(_TEMPLATES),
            autoescape=True,
            finalize=reveal_unprintable,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.globals.update(
            report_style=styles[0]["text"],
            web_style=styles[1]["text"],
            lists_style=lists["text"],
            fields_script=fields["text"],
            drafts_script=drafts["text"],
            live=scripts[1]["text"],
            idiomorph=scripts[2]["text"],
        )
        self._environment.filters.update(
            dollars=format_cost,
            counted=format_count,
            digest=digest_of,
            subject=_describe_subject,
            when=lambda time: datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        )
        style = " ".join(asset["hash"] for asset in styles)
        script = " ".join(asset["hash"] for asset in scripts)
        self._headers = {
            "content-security-policy": f"default-src 'none'; img-src data:; style-src {style}; "
            f"script-src {script}; connect-src 'self'; form-action 'self'; base-uri 'none'; "
            "frame-ancestors 'none'",
            "cache-control": "no-store",
            "referrer-policy": "same-origin",
            "x-content-type-options": "nosniff",
        }

    def show(self, name: str, status: int = 200, /, **context: Any) -> Response:
        page = self._environment.get_template(f"{name}.html").render(context)
        return HTMLResponse(page, status, self._headers)

    def show_run(self, stored: StoredRun, **context: Any) -> Response:
        page = render(stored, self._environment.get_template("run.html"), **context)
        return HTMLResponse(page, headers=self._headers)


def _describe_subject(run: RunSummary) -> str:
    """Returns the goal. A workflow's is only its name, so its variables tell its runs apart."""
    if run.goal not in ("", run.tasklet):
        return run.goal
    return ", ".join(f"{name}: {value}" for name, value in run.variables.items())

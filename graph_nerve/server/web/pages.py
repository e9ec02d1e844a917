"""The page's routes. Every link is relative, so a proxy may serve it under any path."""

import json
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from graph_nerve.core.allow import split_plain_command
from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.runs.batch.redo import Redo
from graph_nerve.server.answers import describe_fate
from graph_nerve.server.batches import Batches
from graph_nerve.server.callers import Callers
from graph_nerve.server.messages import LIMITS, Continue, Forbidden, Resume, classify
from graph_nerve.server.runs_api import blocking_route
from graph_nerve.server.stopped_runs import StoppedRuns, limits_of
from graph_nerve.server.submissions import Submissions, Uploaded
from graph_nerve.server.uploads import MAX_UPLOAD_BYTES
from graph_nerve.server.web.batch_pages import describe_screen, download_results
from graph_nerve.server.web.forms import (
    Form,
    list_fields,
    read_for_rows,
    read_form,
    read_form_and_files,
    read_start,
)
from graph_nerve.server.web.inbox import Inbox, list_cards, read_inbox
from graph_nerve.server.web.run_list import RunList
from graph_nerve.server.web.screens import Screens
from graph_nerve.server.web.sessions import Session, Sessions
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.tokens import digest_of

_OWN_SCREEN = re.compile(r"(page|new|batch)/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Visit:
    """A request from a browser that has signed in."""

    request: Request
    session: Session
    form: Form
    files: Uploaded

    @property
    def name(self) -> str:
        """The run, the batch or the tasklet that the address names."""
        return str(self.request.path_params["name"])

    @property
    def context(self) -> dict[str, Any]:
        return {"root": _root_of(self.request), "session": self.session}


class Pages:
    """The routes of the web page."""

    def __init__(self, submissions: Submissions, callers: Callers) -> None:
        self._runs, self._callers = submissions, callers
        self._stopped = StoppedRuns(submissions)
        self._screens = Screens()
        self._list, self._batches = RunList(submissions), Batches(submissions)
        self._sessions = Sessions(submissions.service.options.store, callers, submissions.site.name)
        self.routes = [
            blocking_route("/sign-in", "GET", self._sign_in),
            blocking_route("/sign-in", "POST", self._sign_in),
            self._route("/sign-out", "POST", self._sign_out),
            self._route("/", "GET", self._show_home),
            self._route("/page/{name}", "GET", self._show_run),
            self._route("/page/{name}/answer", "GET", self._show_fate),
            self._route("/page/{name}/answer", "POST", self._answer),
            self._route("/page/{name}/continue", "POST", self._continue),
            self._route("/page/{name}/again", "POST", self._run_again),
            self._route("/page/{name}/cancel", "POST", self._cancel),
            self._route("/new/{name}", "GET", self._show_form),
            self._route("/new/{name}", "POST", self._start),
            self._route("/batch/{name}", "GET", self._show_batch),
            self._route("/batch/{name}/results", "GET", self._download_results),
            self._route("/batch/{name}/go-on", "POST", self._go_on_with_batch),
            self._route("/batch/{name}/cancel", "POST", self._cancel_batch),
        ]
        screens = [route.path for route in self.routes if "GET" in (route.methods or ())]
        self.routes += [
            blocking_route(f"{path}/", "GET", _drop_last_slash) for path in screens if path != "/"
        ]

    def _route(self, path: str, method: str, handle: Callable[[Visit], Response]) -> Route:
        def respond(request: Request, body: bytes) -> Response:
            screen = "/".join(request.url.path.split("/")[1:3])
            session = self._sessions.find(request)
            if not session:
                query = f"?{urlencode({'next': screen})}" if screen else ""
                return _go_to(request, f"sign-in{query}")
            form: Form = {}
            try:
                form, files = read_form_and_files(request.headers, body)
                visit = Visit(request, session, form, files)
                if method == "POST" and not session.has_sent(visit.form.get("form_key", "")):
                    raise Forbidden("this form is old, or from another site: open the page again")
                return handle(visit)
            except GraphNerveError as error:
                back = screen if method == "POST" and _OWN_SCREEN.fullmatch(screen) else ""
                context: dict[str, Any] = {
                    "root": _root_of(request),
                    "session": session,
                    "back": back,
                }
                context["written"] = form.get("prompt") or form.get("text") or ""
                refusal = self._screens.show("refusal", classify(error)[0], error=error, **context)
                if isinstance(error, RunIsHeld):
                    refusal.headers["retry-after"] = "1"
                return refusal

        return blocking_route(path, method, respond)

    def _sign_in(self, request: Request, body: bytes) -> Response:
        fields = read_form(body) if request.method == "POST" else request.query_params
        screen = fields.get("next", "")
        if not _OWN_SCREEN.fullmatch(screen):  # A link must not lead on to another site.
            screen = ""
        onward = _go_to(request, screen)
        token = fields.get("token")
        if token is None and self._sessions.find(request):
            return onward
        if token and self._sessions.sign_in(token, request, onward):
            return onward
        facts = {"is_wrong": token is not None, "is_printed": bool(self._callers.own_token)}
        status = 200 if token is None else 403
        return self._screens.show("sign_in", status, root="./", session=None, next=screen, **facts)

    def _sign_out(self, visit: Visit) -> Response:
        self._sessions.sign_out(visit.session)
        return _go_to(visit.request, "sign-in")

    def _show_home(self, visit: Visit) -> Response:
        caller = visit.session.caller
        return self._screens.show(
            "home",
            found=self._list.describe(caller, visit.request.query_params),
            inbox=read_inbox(self._runs, caller),
            tasklets=self._runs.service.tasklets.values(),
            **visit.context,
        )

    def _show_run(self, visit: Visit) -> Response:
        with self._runs.open_run(visit.session.caller, visit.name) as stored:
            number, run = stored.last_event_number(), stored.summary()
            minute = int(time.time() // 60)  # The cards say how long they have waited.
            version = f"{number}-{run.status}-{minute if run.status == 'paused' else ''}"
            if visit.request.headers.get("x-seen") == version:
                return Response(status_code=204, headers={"cache-control": "no-store"})
            config = stored.config()
            facts = {
                "version": version,
                "origin": config.origin,
                "offers": self._stopped.list_offers(visit.session.caller, stored, run),
                "limits": limits_of(config),
                # A server may not have the other run at all.
                "link_suffix": "" if self._runs.site.shows_all else None,
                "key": secrets.token_hex(16),
            }
            inbox = Inbox(list_cards(stored, run), [])
            return self._screens.show_run(stored, inbox=inbox, **facts, **visit.context)

    def _show_fate(self, visit: Visit) -> Response:
        with self._runs.open_run(visit.session.caller, visit.name) as stored:
            fate = describe_fate(stored, visit.request.query_params.get("call", ""))
        return JSONResponse({"fate": fate}, headers={"cache-control": "no-store"})

    def _answer(self, visit: Visit) -> Response:
        form = visit.form
        approve = {"yes": True, "always": True, "no": False}.get(form.get("approve", ""))
        words = split_plain_command(form.get("first_words", ""))
        if "first_words" in form and not words:
            raise UsageError("write the command's first words, with no operator or wildcard")
        body = Resume(
            approve=approve,
            call=form.get("call", ""),
            prompt=form.get("text"),
            always=form.get("approve") == "always",
            first_words=words or [],
        )
        self._runs.answer(visit.session.caller, visit.name, body, form.get("shown", ""))
        if "x-in-place" in visit.request.headers:  # The page's script stays where it is.
            return Response(status_code=204)
        return _go_to(visit.request, f"page/{quote(visit.name)}")

    def _continue(self, visit: Visit) -> Response:
        filled = {name: visit.form[name] for name in Continue.model_fields if visit.form.get(name)}
        if "max_iterations" in visit.form and not filled.keys() & LIMITS:
            raise UsageError("write a higher limit first, or 0 for none")
        body = Continue.parse(json.dumps(filled).encode())
        self._stopped.go_on(visit.session.caller, visit.name, body)
        return _go_to(visit.request, f"page/{quote(visit.name)}")

    def _run_again(self, visit: Visit) -> Response:
        accepted = self._stopped.run_again(visit.session.caller, visit.name, visit.form.get("key"))
        return _go_to(visit.request, f"page/{accepted.run_id}")

    def _cancel(self, visit: Visit) -> Response:
        self._runs.cancel(visit.session.caller, visit.name)
        return _go_to(visit.request, f"page/{quote(visit.name)}")

    def _show_form(self, visit: Visit, error: GraphNerveError | None = None) -> Response:
        served = self._runs.service.find(visit.name)
        return self._screens.show(
            "new",
            classify(error)[0] if error else 200,
            served=served,
            fields=list_fields(served),
            typed=visit.form,
            had_files=bool(visit.files),
            most_megabytes=MAX_UPLOAD_BYTES // 10**6,
            error=error,
            key=secrets.token_hex(16),  # So that a double click starts one run.
            **visit.context,
        )

    def _start(self, visit: Visit) -> Response:
        served, caller = self._runs.service.find(visit.name), visit.session.caller
        form, files = visit.form, visit.files
        key = form.get("key") or secrets.token_hex(16)
        try:
            if "each" not in form:
                accepted = self._runs.start(caller, read_start(served, form), key, files)
                return _go_to(visit.request, f"page/{accepted.run_id}")
            task, is_sheet = read_for_rows(served, form, caller), form["each"] == "row"
            batch_id = self._batches.upload(served, task, files, key, is_sheet=is_sheet)
        except GraphNerveError as error:
            return self._show_form(visit, error)
        return _go_to(visit.request, f"batch/{batch_id}")

    def _show_batch(self, visit: Visit) -> Response:
        with self._batches.open(visit.session.caller, visit.name) as batch:
            version = digest_of(repr(batch.stored.version()))
            if visit.request.headers.get("x-seen") == version:
                return Response(status_code=204, headers={"cache-control": "no-store"})
            facts = describe_screen(batch, visit.request.query_params)
        return self._screens.show("batch", version=version, **facts, **visit.context)

    def _download_results(self, visit: Visit) -> Response:
        with self._batches.open(visit.session.caller, visit.name) as batch:
            return download_results(batch, visit.request.query_params.get("as", ".xlsx"))

    def _go_on_with_batch(self, visit: Visit) -> Response:
        redo = Redo.parse(visit.form["redo"]) if "redo" in visit.form else None
        self._batches.go_on(visit.session.caller, visit.name, redo, visit.form.get("round", ""))
        return _go_to(visit.request, f"batch/{quote(visit.name)}")

    def _cancel_batch(self, visit: Visit) -> Response:
        with self._batches.open(visit.session.caller, visit.name) as batch:
            batch.cancel()
        return _go_to(visit.request, f"batch/{quote(visit.name)}")


def _drop_last_slash(request: Request, body: bytes) -> Response:
    query = f"?{request.url.query}" if request.url.query else ""
    return _go_to(request, quote(request.url.path.strip("/")) + query)


def _root_of(request: Request) -> str:
    return "../" * (request.url.path.count("/") - 1) or "./"


def _go_to(request: Request, screen: str) -> Response:
    return RedirectResponse(_root_of(request) + screen, 303)

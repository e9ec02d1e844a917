"""Starting and stopping llama.cpp's server.

It is a child process, so a crash in native code or a Ctrl-C in mid-reply can't take the run down.
It exits when its stdin closes, which happens even if this process gets `kill -9`.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import weakref
from functools import lru_cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx2

from graph_nerve.core.errors import SetupError
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.threads import chosen_threads
from graph_nerve.models.local.header import SpecialTokens, read_header
from graph_nerve.models.local.prompt_cache import PromptCache

_STARTING = threading.Lock()
# How a call is written in a template's source, and how it therefore begins.
_CALL_OPENINGS = {
    '<tool_call>\\n{"name": "': "<tool_call>\n",
    "<tool_call>\\n<function=": "<tool_call>\n",
}


class WontLoad(SetupError):
    """llama.cpp could not start on a file."""


def engine_for(weights: Path, context_window: int) -> "Engine":
    """Returns a running engine. The latest is reused, and an older one ends once it is unused."""
    if find_spec("xllamacpp") is None:
        raise ModuleNotFoundError(name="xllamacpp")
    file = weights.stat()
    identity = f"{weights.absolute()} {file.st_size} {file.st_mtime_ns} {version('xllamacpp')}"
    wanted = weights, identity, context_window, _count_threads(), data_folder("prompts")
    with _STARTING:
        if not _get_engine(*wanted).is_running():
            _get_engine.cache_clear()
        return _get_engine(*wanted)


class Engine:
    """A running llama.cpp server."""

    def __init__(
        self, weights: Path, identity: str, context_window: int, threads: int, prompts: Path
    ) -> None:
        self.key = secrets.token_urlsafe()  # Other users of this machine can reach the port.
        header = read_header(weights)
        self.special_tokens = SpecialTokens(header)
        options = {
            "architecture": header.get("general.architecture", ""),
            "path": str(weights),
            "key": self.key,
            "context_window": context_window,
            "threads": threads,
            "prompts": str(prompts),
        }
        with tempfile.TemporaryFile() as log:
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("server.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
            self._end = weakref.finalize(self, _end, process)
            assert process.stdin and process.stdout
            print(json.dumps(options), file=process.stdin, flush=True)
            self.url = process.stdout.readline().strip()
            if not self.url:
                self._end()
                log.seek(0)
                raise WontLoad(
                    f"llama.cpp can't load {weights}: check that it is a whole GGUF file "
                    f"and that there is memory for it ({_cause_in(log.read())})"
                )
        headers = {"Authorization": f"Bearer {self.key}"}
        self._http = httpx2.Client(
            base_url=self.url, headers=headers, trust_env=False, timeout=None
        )
        self._prompts = PromptCache(self._http, prompts, identity)

    def load_prompt(self, system: str, tools: list[dict[str, Any]] | None) -> None:
        self._prompts.load(*self.special_tokens.escape([system, tools]))

    def is_running(self) -> bool:
        return self._process.poll() is None

    def capabilities(self) -> tuple[bool, str, int]:
        """Returns whether the template has tool calls, their opening if known, and the window."""
        facts = self._http.get("/props").json()
        template = facts["chat_template_caps"]
        # A template may list the tools, yet drop the model's own calls from the history.
        has_tools = bool(template.get("supports_tools") and template.get("supports_tool_calls"))
        source = facts["chat_template"]
        opening = next((text for sign, text in _CALL_OPENINGS.items() if sign in source), "")
        return has_tools, opening, facts["default_generation_settings"]["n_ctx"]


_get_engine = lru_cache(maxsize=1)(Engine)


def _cause_in(log: bytes) -> str:
    """Returns the first error in llama.cpp's log, or else its last line."""
    lines = log.decode(errors="replace").splitlines() or ["it crashed"]
    cause = next((line for line in lines if "error" in line), lines[-1])
    return cause.rpartition("error loading model: ")[2].strip()


def _count_threads() -> int:
    """Returns the chosen count, or half the CPUs (most are hyper-threads) but two if possible."""
    if chosen := chosen_threads():
        return chosen
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(cpus // 2, min(cpus, 2))


def _end(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.communicate()

"""Starting and stopping llama.cpp's server.

It is a child process, so a crash in native code or a Ctrl-C in mid-reply can't take the run down.
It ends when our end of its stdin closes, which even `kill -9` does.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import weakref
from importlib.util import find_spec
from pathlib import Path

import httpx

from graph_nerve.core.errors import SetupError
from graph_nerve.core.settings import chosen_threads


class Engine:
    def __init__(self, weights: Path, context_window: int) -> None:
        if find_spec("xllamacpp") is None:
            raise ModuleNotFoundError(name="xllamacpp")
        self.key = secrets.token_urlsafe()  # Other users of this machine can reach the port.
        order = {
            "path": str(weights),
            "key": self.key,
            "context_window": context_window,
            "threads": _threads(),
        }
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("server.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
            self._end = weakref.finalize(self, _end, process)
            assert process.stdin and process.stdout
            print(json.dumps(order), file=process.stdin, flush=True)
            self.url = process.stdout.readline().strip()
            if not self.url:
                self.close()
                log.seek(0)
                lines = log.read().decode(errors="replace").splitlines() or ["it crashed"]
                cause = next((line for line in lines if "error" in line), lines[-1])
                cause = cause.rpartition("error loading model: ")[2]
                raise SetupError(
                    f"llama.cpp can't load {weights}: check that it is a whole GGUF file "
                    f"and that there is memory for it ({cause.strip()})"
                )

    def close(self) -> None:
        self._end()

    def abilities(self) -> tuple[bool, int]:
        """Whether the chat template takes tools, and the context that the server settled on."""
        headers = {"Authorization": f"Bearer {self.key}"}
        facts = httpx.get(f"{self.url}/props", headers=headers, trust_env=False).json()
        has_tools = bool(facts["chat_template_caps"].get("supports_tools"))
        return has_tools, facts["default_generation_settings"]["n_ctx"]


def _threads() -> int:
    """Half the CPUs, which are mostly hyper-threads, but two on a small machine."""
    if chosen := chosen_threads():
        return chosen
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(cpus // 2, min(cpus, 2))


def _end(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.communicate()

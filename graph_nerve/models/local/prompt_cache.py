"""Saving the engine's KV cache of a system prompt and its tools to disk, for later runs."""

import hashlib
import secrets
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx2

from graph_nerve.models.local.slots import Slot

MAX_BYTES = 1_000_000_000


class PromptCache:
    """A cache of processed prompts. It only saves time, so read and write errors are ignored."""

    def __init__(self, server: httpx2.Client, folder: Path, identity: str) -> None:
        """`identity` names the weights and engine version, the only ones that a file fits."""
        self._server = server
        self._folder = folder
        self._identity = identity
        self._in_use = threading.Lock()

    def load(self, slot: Slot, system: str, fields: dict[str, Any], *, may_save: bool) -> None:
        """Restores the prompt from its file, or has the engine process it and saves that file.

        `fields` are those of a request that change its prompt, such as the tools.
        """
        # With no task in it, a file serves every run of the tasklet and keeps no run's data.
        messages = [{"role": "system", "content": system}, {"role": "user", "content": ""}]
        opening = fields | {"messages": messages, "add_generation_prompt": False}
        with self._in_use, suppress(httpx2.HTTPError, OSError):
            prompt = self._post("/apply-template", opening)["prompt"]
            name = hashlib.sha256(f"{self._identity}\n{prompt}".encode()).hexdigest()
            if not self._restore(slot, name) and may_save:
                self._read(slot, prompt)
                self._save(slot, name)

    def _restore(self, slot: Slot, name: str) -> bool:
        if not (self._folder / name).exists():
            return False
        if slot.conversation:  # A dummy prompt makes the engine set that conversation aside.
            self._read(slot, ".")
        (self._folder / name).touch()
        path = f"/slots/{slot.number}?action=restore"
        return self._server.post(path, json={"filename": name}).is_success

    def _read(self, slot: Slot, prompt: str) -> None:
        self._post("/completion", {"prompt": prompt, "n_predict": 0, "id_slot": slot.number})

    def _save(self, slot: Slot, name: str) -> None:
        scratch = self._folder / f"{secrets.token_hex()}.partial"
        try:
            self._post(f"/slots/{slot.number}?action=save", {"filename": scratch.name})
            scratch.replace(self._folder / name)
        finally:
            scratch.unlink(missing_ok=True)
        self._delete_oldest()

    def _delete_oldest(self) -> None:
        room = MAX_BYTES
        for file in sorted(self._folder.iterdir(), key=lambda file: -file.stat().st_mtime_ns):
            room -= file.stat().st_size
            if room < 0:
                file.unlink()

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        return self._server.post(path, json=body).raise_for_status().json()

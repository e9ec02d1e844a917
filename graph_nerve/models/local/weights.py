"""Finding, fetching and caching the GGUF file behind `local://NAME`."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from graph_nerve.core.errors import SetupError, explain_hub_errors
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import expand_user

_PREFERRED = ("q4_k_m", "q8_0", "q4_0")
# Ready-made GGUF files for models whose own repository has only safetensors, three times larger.
_READY_MADE = {"HuggingFaceTB/SmolLM3-3B": "ggml-org/SmolLM3-3B-GGUF"}
_SOURCES = ("config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors")
# GGUF files that only go with a model: its calibration, and draft heads.
_COMPANION = re.compile(r"imatrix|(mtp|eagle3|dflash|dspark)-")


class NoSuchWeights(SetupError):
    """A folder or repository lacks the weights that were asked for."""


def find_ready_file(name: str) -> Path | None:
    """Returns the GGUF file that `name` is, or that has been fetched for it. It asks no hub."""
    if expand_user(name).is_file() or _cache_file(name, name).exists():
        return gguf_file(name)
    return None


def gguf_file(name: str) -> Path:
    """Returns the GGUF file for a file, a folder of weights, or `owner/repository[:quant]`."""
    path = expand_user(name)
    if path.is_file():
        return path
    if path.is_dir():
        return _from_folder(path.resolve())
    if name.endswith(".gguf") and ":" not in name:
        raise SetupError(f"local://{name}: no such file: check the path")
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", name):
        raise SetupError(f"local://{name}: name a GGUF file, a folder, or owner/repository")
    return _get_or_make(name, name, partial(_fetch, name))


def _from_folder(folder: Path) -> Path:
    files = [file.name for file in folder.iterdir() if file.is_file()]
    if not _is_convertible(files):
        return folder / _choose(files, "", str(folder))[0]
    stats = {file: (folder / file).stat() for file in _sources(files)}
    versions = [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()]
    return _get_or_make(folder.name, f"{folder} {versions}", partial(_convert, folder))


def _cache_file(name: str, identity: str) -> Path:
    label = re.sub(r"[^\w.-]+", "--", name)
    stem = f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
    return data_folder("models") / f"{stem}.gguf"


def _get_or_make(name: str, identity: str, make: Callable[[Path], None]) -> Path:
    """Returns a cached file. If it is missing, one process makes it, under a scratch name."""
    target = _cache_file(name, identity)
    if not target.exists():
        lock = FileLock(target.with_suffix(".lock"))
        scratch = target.with_suffix(".partial")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for another process to prepare {name}", file=sys.stderr)
            lock.acquire()
        try:
            if not target.exists():
                scratch.unlink(missing_ok=True)
                make(scratch)
                scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
            lock.release()
    # Follow one link only: llama.cpp finds a split model's parts by name, and hub blobs have none.
    return target.readlink() if target.is_symlink() else target


def _fetch(name: str, scratch: Path) -> None:
    if ready_made := _READY_MADE.get(name):
        try:
            return _download(ready_made, scratch)
        except SetupError as error:
            if not was_refused(error):
                raise
            print(f"The hub refuses {ready_made}: converting {name} instead", file=sys.stderr)
    return _download(name, scratch)


def was_refused(error: BaseException | None) -> bool:
    """Checks for an HTTP refusal. A dropped connection is no reason for a much larger download."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return error is not None and (status in (401, 403, 404) or was_refused(error.__cause__))


def _download(name: str, scratch: Path) -> None:
    from huggingface_hub import hf_hub_download, model_info

    from graph_nerve.models.local.convert import read_config
    from graph_nerve.models.local.progress import HiddenProgressBar, ProgressBar

    repository, _, quantisation = name.partition(":")

    def download(file: str) -> Path:
        bar = ProgressBar if file.endswith((".gguf", ".safetensors")) else HiddenProgressBar
        return Path(hf_hub_download(repository, file, revision=info.sha, tqdm_class=bar)).absolute()

    with explain_hub_errors(f"local://{name}"):
        info = model_info(repository, timeout=60)
        files = [file.rfilename for file in info.siblings or ()]
        if quantisation or _gguf_files(files) or not _is_convertible(files):
            parts = [download(file) for file in _choose(files, quantisation, name)]
            scratch.symlink_to(parts[0])
            return
        folder = download("config.json").parent
        read_config(folder)  # Refuse another architecture before fetching gigabytes.
        for file in _sources(files):
            download(file)
    _convert(folder, scratch)


def _sources(files: Iterable[str]) -> list[str]:
    """Returns the files that a conversion reads."""
    at_top = [file for file in files if "/" not in file]
    return sorted(file for file in at_top if any(fnmatch(file, pattern) for pattern in _SOURCES))


def _is_convertible(files: Iterable[str]) -> bool:
    return any(file.endswith(".safetensors") for file in _sources(files))


def _gguf_files(files: Iterable[str]) -> list[str]:
    """Returns the models. If all are named like companions, that is the model's own name."""
    found = sorted(file for file in files if file.endswith(".gguf") and "mmproj" not in file)
    return [file for file in found if not _COMPANION.search(Path(file).name)] or found


def _choose(files: list[str], quantisation: str, name: str) -> list[str]:
    """Returns the files of one quantisation, in order. A split model has several."""
    models = _gguf_files(files)
    for wanted in [quantisation] if quantisation else [*_PREFERRED, "gguf"]:
        word = re.compile(rf"(?<![a-z\d]){re.escape(wanted)}(?![a-z\d])", re.IGNORECASE)
        matching = [file for file in models if word.search(file)]
        if matching:
            stem = re.sub(r"\d{5}-of-\d{5}\.gguf$", "", matching[0])
            return [file for file in models if file.startswith(stem)]
    if models:
        cure = f"choose from {', '.join(models)}"
    elif _is_convertible(files):
        cure = f"it has no GGUF files, so leave out ':{quantisation}'"
    else:
        cure = "it needs .gguf or model*.safetensors files"
    raise NoSuchWeights(f"local://{name}: no such weights: {cure}")


def _convert(folder: Path, scratch: Path) -> None:
    from graph_nerve.models.local.convert import convert

    convert(folder, scratch)

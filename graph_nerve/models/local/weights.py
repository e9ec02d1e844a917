"""Finding, fetching and caching the GGUF file behind `local://NAME`."""

import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from graph_nerve.core.errors import SetupError
from graph_nerve.core.home import data_folder

_PREFERRED = ("q4_k_m", "q8_0", "q4_0")


def gguf_file(name: str) -> Path:
    """`name` is a GGUF file, a safetensors folder, or `owner/repository[:quantisation]`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        if not any(path.glob("*.safetensors")):
            return path / _choose([file.name for file in path.iterdir()], "", name)[0]
        files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in sorted(path.iterdir())]
        with _cached(path.resolve().name, f"{path.resolve()} {files}") as (target, scratch):
            if not target.exists():
                _convert(path, scratch, target)
        return target
    if name.endswith(".gguf") and ":" not in name:
        raise SetupError(f"local://{name}: no such file: check the path")
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", name):
        raise SetupError(f"local://{name}: name a GGUF file, a folder, or owner/repository")
    with _cached(name, name) as (target, scratch):
        if not target.exists():
            _fetch(name, scratch, target)
    return target.resolve()


@contextmanager
def _cached(name: str, identity: str) -> Iterator[tuple[Path, Path]]:
    """A cache entry, held by one process. It is written to scratch and renamed when whole."""
    label = re.sub(r"[^\w.-]+", "--", name)
    stem = f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
    folder = data_folder("models")
    lock, scratch = FileLock(folder / f"{stem}.lock"), folder / f"{stem}.partial"
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process to prepare {name}", file=sys.stderr)
        lock.acquire()
    try:
        scratch.unlink(missing_ok=True)
        yield folder / f"{stem}.gguf", scratch
    finally:
        scratch.unlink(missing_ok=True)
        lock.release()


def _fetch(name: str, scratch: Path, target: Path) -> None:
    from huggingface_hub import snapshot_download

    repository, _, quantisation = name.partition(":")
    try:
        folder = Path(snapshot_download(repository, allow_patterns=["config.json"]))
        files = _list(repository)
        if any(file.endswith(".gguf") for file in files):
            parts = _choose(files, quantisation, name)
            scratch.symlink_to(Path(snapshot_download(repository, allow_patterns=parts), parts[0]))
            scratch.replace(target)
            return
        from graph_nerve.models.local.convert import read_config

        read_config(folder)  # Refuse another architecture before fetching gigabytes.
        wanted = ["tokenizer*.json", "chat_template.jinja", "model*.safetensors"]
        folder = Path(snapshot_download(repository, allow_patterns=wanted))
    except SetupError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(
            f"local://{name}: can't fetch it from Hugging Face: check the name and the network, "
            f"and set HF_TOKEN if it is gated ({cause})"
        ) from error
    _convert(folder, scratch, target)


def _list(repository: str) -> list[str]:
    from huggingface_hub import model_info

    return [file.rfilename for file in model_info(repository).siblings or ()]


def _choose(files: list[str], quantisation: str, name: str) -> list[str]:
    """The parts of one quantisation, first part first."""
    models = sorted(file for file in files if file.endswith(".gguf") and "mmproj" not in file)
    for wanted in [quantisation.lower()] if quantisation else [*_PREFERRED, ""]:
        if first := next((file for file in models if wanted in file.lower()), None):
            stem = re.sub(r"\d{5}-of-\d{5}\.gguf$", "", first)
            return [file for file in models if file.startswith(stem)]
    cure = f"choose from {', '.join(models)}" if models else "it needs .gguf or .safetensors files"
    raise SetupError(f"local://{name}: no such weights: {cure}")


def _convert(folder: Path, scratch: Path, target: Path) -> None:
    from graph_nerve.models.local.convert import convert

    convert(folder, scratch)
    scratch.replace(target)

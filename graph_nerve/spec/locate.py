"""Finding a tasklet by path, by name or by git address."""

from pathlib import Path

from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.paths import expand_user
from graph_nerve.spec import remote

# In a checkout this is a link to `tasklets/` at the top. The wheel holds a copy.
SHIPPED = (Path(__file__).parent.parent / "tasklets").resolve()
# The last is Nerve 1.x's name. It is looked for only so that loading can say how to convert it.
_FILE_NAMES = ("task.yml", "task.yaml", "workflow.yml", "workflow.yaml", "agent.yml")


def locate(name: str | Path, base: Path = Path(), *, offline: bool = False) -> Path:
    """Finds the YAML file for a path or a name: in `base`, `~/.nerve/tasklets`, then `SHIPPED`.

    A git address is fetched, unless `offline`. An untrusted file is refused before it is read,
    as its includes could already read files and call servers.
    """
    if isinstance(name, str) and remote.is_address(name):
        return _locate_remote(name, offline)
    libraries = (Path.home() / ".nerve" / "tasklets", SHIPPED)
    for folder in (base, *libraries):
        if file := _find_file(folder / expand_user(name)):
            remote.require_trust(file.parent)
            remote.require_trust(file)
            return file
    if (base / name).is_dir():
        raise TaskletError(f"{name}: this folder has no task.yml or task.yaml: name the file")
    if str(name).startswith(("https://", "http://", "ssh://")):
        raise TaskletError("for a tasklet in a git repository, write git+URL@REVISION#PATH")
    known = sorted(path.stem for library in libraries for path in library.glob("[!._]*"))
    known += sorted(path.name for path in base.glob("*.y*ml"))
    raise TaskletError(f"{name}: no such file or tasklet: {did_you_mean(str(name), known)}")


def _find_file(path: Path) -> Path | None:
    inside = (path / file for file in _FILE_NAMES)
    try:
        for candidate in (path, *inside, Path(f"{path}.yml"), Path(f"{path}.yaml")):
            if candidate.is_file():
                return candidate
        return None
    except OSError as error:
        raise TaskletError(f"can't look for the tasklet: {error}") from None


def _locate_remote(address: str, offline: bool) -> Path:
    source, revision, path = remote.split_address(address)
    root = remote.trusted_folder(source, revision, offline=offline)
    file = _find_file(root / path)
    if not file:
        known = sorted(str(found.relative_to(root)) for found in root.rglob("*.y*ml"))
        hint = did_you_mean(path, known) if known else "it has no YAML file"
        raise TaskletError(f"{source} has no tasklet at '#{path}': {hint}")
    if not file.resolve().is_relative_to(root.resolve()):
        raise TaskletError(f"'#{path}' leads out of the repository: name a tasklet inside it")
    return file

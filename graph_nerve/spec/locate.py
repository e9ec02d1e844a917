"""Finding a tasklet by path or by name."""

from pathlib import Path

from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import did_you_mean
from graph_nerve.system.paths import expand_user

# In a checkout this is a link to `tasklets/` at the top. The wheel holds a copy.
SHIPPED = (Path(__file__).parent.parent / "tasklets").resolve()
# The last is Nerve 1.x's name. It is looked for only so that loading can say how to convert it.
_FILE_NAMES = ("task.yml", "task.yaml", "workflow.yml", "workflow.yaml", "agent.yml")


def locate(name: str | Path, base: Path = Path()) -> Path:
    """Finds the YAML file for a path or a name: in `base`, `~/.nerve/tasklets`, then `SHIPPED`."""
    libraries = (Path.home() / ".nerve" / "tasklets", SHIPPED)
    try:
        for folder in (base, *libraries):
            path = folder / expand_user(name)
            inside = (path / file for file in _FILE_NAMES)
            for file in (path, *inside, Path(f"{path}.yml"), Path(f"{path}.yaml")):
                if file.is_file():
                    return file
    except OSError as error:
        raise TaskletError(f"can't look for the tasklet: {error}") from None
    if (base / name).is_dir():
        raise TaskletError(f"{name}: this folder has no task.yml or task.yaml: name the file")
    known = sorted(path.stem for library in libraries for path in library.glob("[!._]*"))
    known += sorted(path.name for path in base.glob("*.y*ml"))
    raise TaskletError(f"{name}: no such file or tasklet: {did_you_mean(str(name), known)}")

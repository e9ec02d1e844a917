"""Finding the manifest of an imported package."""

from pathlib import Path

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.paths import expand_user
from graph_nerve.spec import remote
from graph_nerve.spec.imports import Import
from graph_nerve.spec.references import find_references
from graph_nerve.spec.tasklet import Package

SHIPPED = Path(__file__).parent.parent / "packages"
MANIFEST = "package.yml"


def manifest_of(entry: Import, base: Path, *, offline: bool) -> Path:
    """Returns the path of a package's manifest, and fetches a remote package unless `offline`.

    Raises for an untrusted package before its manifest is read, as that may include other files.
    """
    if remote.is_remote(entry.package):
        if not entry.revision:
            raise UsageError(
                "a remote package must be pinned: add 'revision:' with a commit or tag"
            )
        root = remote.trusted_folder(entry.package, entry.revision, offline=offline)
    else:
        folders = (base / expand_user(entry.package), SHIPPED / entry.package)
        root = next((folder for folder in folders if folder.is_dir()), folders[0])
        remote.require_trust(root)
    manifest = root / entry.path / MANIFEST
    if not manifest.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"'{entry.path}' leads out of the package: name a folder inside it")
    if not manifest.is_file():
        hint = did_you_mean(entry.package, (folder.name for folder in SHIPPED.iterdir()))
        raise UsageError(f"{entry.package} has no {MANIFEST}: check the path, or {hint}")
    return manifest


def with_settings(package: Package, entry: Import) -> Package:
    for name in entry.settings:
        if name not in package.settings:
            hint = did_you_mean(name, package.settings) if package.settings else "it has none"
            raise UsageError(f"{package.name} has no setting '{name}': {hint}")
    settings = package.settings | entry.settings
    if missing := [name for name, value in settings.items() if value is None]:
        raise UsageError(f"{package.name} needs {', '.join(missing)}: give that under 'settings'")
    secrets = list(package.secrets)
    for name in filter(package.is_secret, settings):  # The variables that fill it are secret too.
        found = list(find_references(settings[name] or ""))
        if (settings[name] and not found) or any(one.default for one in found):
            raise UsageError(f"{name} is a secret, so it can't be written here: give a $VARIABLE")
        secrets += [one.name for one in found]
    return package.model_copy(update={"settings": settings, "secrets": tuple(secrets)})

"""Importing a tasklet's Python file or module, and finding its public functions."""

import importlib.util
import inspect
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool

_OWN_PACKAGE = "tasklet_files"
"""Holds a file that is in no package, or in one whose name an installed module has taken."""


def import_source(source: str, folder: Path) -> ModuleType:
    """Imports a file or a module. The tasklet's `folder` never shadows an installed module."""
    if not source.endswith(".py"):
        sys.path.append(str(folder))
        return import_module(source)
    file = folder / source
    root = _import_root(file, folder)
    sys.path += [str(file.parent), str(root)]
    package = _import_package(root, file.parent.relative_to(root).parts)
    if file.stem == "__init__" and file.parent != root:
        return package
    name = f"{package.__name__}.{file.stem.replace('.', '_')}"
    if name not in sys.modules:  # The package may have imported it.
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _import_root(file: Path, folder: Path) -> Path:
    """Returns the folder at which the file's dotted name starts."""
    root = file.parent
    while root != folder and root.name.isidentifier() and (root / "__init__.py").exists():
        root = root.parent
    if root != file.parent or not root.is_relative_to(folder):
        return root
    is_package = all(part.isidentifier() for part in root.relative_to(folder).parts)
    return folder if is_package else root  # Python takes a folder with no __init__.py as one too.


def _import_package(root: Path, names: tuple[str, ...]) -> ModuleType:
    """Imports a package by its own name if it can, so that absolute imports give the same one."""
    if names:
        found = importlib.util.find_spec(names[0])
        if found and str(root / names[0]) in (found.submodule_search_locations or ()):
            return import_module(".".join(names))
    spec = ModuleSpec(_OWN_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [str(root)]
    sys.modules[_OWN_PACKAGE] = importlib.util.module_from_spec(spec)
    return import_module(".".join([_OWN_PACKAGE, *names]))


def public_functions(module: ModuleType) -> list[str]:
    """Returns the functions and LangChain tools in `__all__`, or else those that it defines."""
    if hasattr(module, "__all__"):
        return [name for name in module.__all__ if _is_function(getattr(module, name))]
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and _is_function(value) and _home_of(value) == module.__name__
    ]


def _is_function(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, BaseTool)


def _home_of(function: Any) -> str | None:
    """Returns the name of the module that defines a function, or the function of a tool."""
    inner = getattr(function, "func", None) or getattr(function, "coroutine", None) or function
    return getattr(inner, "__module__", None)

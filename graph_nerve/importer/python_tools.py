"""Converting a file of Python tools, by reading its syntax tree."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import TaskletError
from graph_nerve.importer.source import Source, read_text
from graph_nerve.importer.templates import Variable, Variables
from graph_nerve.spec.document import Place

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
_CURES = {
    "set_task_complete": "return the result or raise, and give the action 'complete_task: true'",
    "set_task_failed": "raise an exception, and the model decides whether to give up",
    "get_variable": "read os.environ, and name the variable in the action's 'env'",
    "get_variables": "read os.environ, and name the variables in the action's 'env'",
    "update_variables": "return the value, and give the action 'store_to'",
}
_BYTES = (
    "the model gets UTF-8 as text, and only the size of anything else. For a picture, return its "
    "base64, and give the action 'mime_type: image/png'"
)
_MAKES_BYTES = ("bytes", "bytearray", "read_bytes", "encode", "tobytes")


@dataclass
class PythonTools:
    """Converts one file. A function that needs Nerve, except to read variables, is left out."""

    source: Source
    variables: Variables
    file: Path
    _edits: list[tuple[ast.expr | ast.stmt, str]] = field(default_factory=list)
    _env: dict[str, str] = field(default_factory=dict)

    def convert(self) -> list[dict[str, Any]]:
        text = read_text(self.file)
        try:
            tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError) as error:
            line = getattr(error, "lineno", None) or 1
            raise TaskletError(f"{self.file}:{line}: not valid Python ({error}): mend it") from None
        imports = list(self._find_nerve_imports(tree))
        broken = self._find_broken(tree, imports)
        self._remove_imports(tree, imports)
        self.source.needed.add(self.file)
        if self._edits:
            self.source.rewritten[self.file] = _apply(self._edits, text)
        return self._make_actions(tree, broken)

    def _find_broken(self, tree: ast.Module, imports: list[Import]) -> list[ast.stmt]:
        """Returns the top-level statements that need Nerve, or that use one that does."""
        names = {}
        for statement in imports:
            for alias in statement.names:
                names[alias.asname or alias.name.split(".")[0]] = alias.name
        broken = [node for node in tree.body if self._is_broken(node, names)]
        for node in broken:  # The list grows during the loop, so users of users are found too.
            for user in tree.body:
                if user not in broken and _uses(user, getattr(node, "name", "")):
                    broken.append(user)
        return broken

    def _remove_imports(self, tree: ast.Module, imports: list[Import]) -> None:
        for number, node in enumerate(imports):
            # One `import os` serves the whole file only if it is at the top level.
            if self._env and (number == 0 or imports[0] not in tree.body):
                replacement = "import os"
            elif node.col_offset:  # It may be the only statement of its block.
                replacement = "pass"
            else:
                replacement = ""
            self._edits.append((node, replacement))
            self.source.changed(self._place(node), "the import of Nerve is removed")

    def _make_actions(self, tree: ast.Module, broken: list[ast.stmt]) -> list[dict[str, Any]]:
        name = self.file.relative_to(self.source.file.parent)
        can_load = all(isinstance(node, Function | ast.ClassDef) for node in broken)
        actions = []
        for node in tree.body:
            if not isinstance(node, Function) or node.name.startswith("_"):
                continue
            if can_load and node not in broken:
                action = {"name": node.name, "python": f"{name}:{node.name}", "cwd": "$PWD"}
                actions.append(action | {"env": dict(self._env)})
                if _returns_bytes(node):
                    self.source.changed(self._place(node), f"{node.name} returns bytes: {_BYTES}")
            else:
                cure = f"once it is mended, add an action with 'python: {name}:{node.name}'"
                self.source.lose_tool(self._place(node), f"{node.name} is left out: {cure}")
        return actions

    def _place(self, node: ast.expr | ast.stmt) -> Place:
        return Place(str(self.file), node.lineno)

    def _find_nerve_imports(self, tree: ast.Module) -> Iterator[Import]:
        """Yields the imports of Nerve, and notes the other modules that are missing."""
        for node in ast.walk(tree):
            if not isinstance(node, Import):
                continue
            if isinstance(node, ast.ImportFrom):
                modules = [node.module or ""]
            else:
                modules = [alias.name for alias in node.names]
            for top in dict.fromkeys(module.split(".")[0] for module in modules if module):
                sibling = self.file.with_name(f"{top}.py")
                if top == "nerve":
                    yield node
                elif sibling.is_file():
                    self.source.needed.add(sibling)
                    if re.search(r"^\s*(from|import) nerve\b", read_text(sibling), re.MULTILINE):
                        self.source.lose_tool(self._place(node), f"{top} imports Nerve: mend it")
                elif not self.file.with_name(top).is_dir() and not _is_installed(top):
                    text = f"{top} is missing: install it beside graph-nerve, or do without it"
                    self.source.todo(self._place(node), text)

    def _is_broken(self, statement: ast.stmt, names: dict[str, str]) -> bool:
        """Rewrites the reading of variables, and notes whatever else can't work."""
        earlier_gaps = len(self.source.gaps)
        seen: set[ast.AST] = set()
        for node in ast.walk(statement):
            used = node.func if isinstance(node, ast.Call) else node
            if isinstance(node, ast.Constant) and node.value == "image_url":
                cure = "return only the base64, and give the action 'mime_type: image/png'"
                self.source.todo(self._place(node), f"a picture is returned another way: {cure}")
            if used in seen or not isinstance(used, ast.Name | ast.Attribute):
                continue
            first, *rest = ast.unparse(used).split(".")
            if first in names or ("*" in names and first in _CURES):
                seen |= {*ast.walk(used)}
                function = rest[-1] if rest else names.get(first, first)
                if function == "get_variable" and self._read_variable(node):
                    self._edits.append((used, "os.environ.get"))
                else:
                    cure = _CURES.get(function, "return the text, or use the 'memory' namespace")
                    self.source.todo(self._place(used), f"there is no {function}: {cure}")
        return any(gap.level == "todo" for gap in self.source.gaps[earlier_gaps:])

    def _read_variable(self, call: ast.AST) -> bool:
        """Declares the variable of a `get_variable` call, if its arguments are plain texts."""
        if not isinstance(call, ast.Call):
            return False
        match [
            *call.args,
            *(keyword.value for keyword in call.keywords if keyword.arg == "default"),
        ]:
            case [ast.Constant(value=str(name))] if call.args:
                default = None
            case [ast.Constant(value=str(name)), ast.Constant(value=str(default))]:
                pass
            case _:
                return False
        if not (name.isidentifier() and name.isascii()):
            return False
        self._env[name] = self.variables.use(Variable("", self._place(call), name, default))
        return True


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None  # For a top-level name, this imports nothing.
    except ValueError:
        return True


def _returns_bytes(function: Function) -> bool:
    """Goes by the annotation, or else by what a `return` plainly gives."""
    if function.returns:
        return bool(re.search(r"\b(bytes|bytearray)\b", ast.unparse(function.returns)))
    for node in ast.walk(function):
        match node.value if isinstance(node, ast.Return) else None:
            case ast.Constant(value=bytes()):
                return True
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if (
                name in _MAKES_BYTES
            ):
                return True
    return False


def _uses(statement: ast.stmt, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(statement))


def _apply(edits: list[tuple[ast.expr | ast.stmt, str]], text: str) -> str:
    """Replaces each node's text, and keeps the comments and the layout around it."""
    lines = text.encode().splitlines(keepends=True)  # A node's columns count bytes.
    in_order = sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset))
    for node, new in reversed(in_order):  # From the end, so that earlier positions stay right.
        first = node.lineno - 1
        last = (node.end_lineno or node.lineno) - 1
        line = lines[first][: node.col_offset] + new.encode() + lines[last][node.end_col_offset :]
        lines[first : last + 1] = [line]
    return b"".join(lines).decode()

"""Turns a class or function of a notebook or script into a module, which has only the statements that it needs."""

import ast
import builtins
import symtable
import sys
import tokenize
from contextlib import suppress
from typing import Any

from lethe_ray.errors import BadValue

_DEFINITIONS = ast.ClassDef | ast.FunctionDef


def module_text(name: str) -> str:
    """Return source code that defines this name of `__main__`, with the imports, helpers and constants it uses."""
    namespace = vars(sys.modules["__main__"])
    latest, stars = _statements(namespace)
    needed: dict[str, str] = {}

    def add(wanted: str) -> None:
        if wanted in needed:
            return
        needed[wanted] = ""
        text = latest.get(wanted) or _constant(wanted, namespace[wanted])
        if text is None and not stars:
            raise BadValue(
                (),
                f"{name} uses `{wanted}`, a {type(namespace[wanted]).__name__} that cannot be recorded or sent to a "
                "worker. Use only imports, functions, classes and plain constants, or put the code in a file.",
            )
        for used in _global_names(text or ""):
            if used in namespace and namespace[used] is not getattr(builtins, used, builtins):
                add(used)
        del needed[wanted]
        needed[wanted] = text or ""

    if name not in latest:
        raise BadValue((), f"the source of {name} cannot be found. Define it at the top level of a cell or a file.")
    add(name)
    return "\n\n".join(filter(None, [*stars, *needed.values()])) + "\n"


def _statements(namespace: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Return the last import or definition of each name, and the imports that may bind any name."""
    cells = list(namespace.get("In", []))
    if "__file__" in namespace:
        with suppress(OSError), tokenize.open(namespace["__file__"]) as file:
            cells.append(file.read())
    latest: dict[str, str] = {}
    general: dict[str, None] = {}
    for cell in cells:
        with suppress(SyntaxError):  # that cell never ran
            for node in ast.parse(cell).body:
                if isinstance(node, _DEFINITIONS):
                    latest[node.name] = ast.unparse(node)
                elif isinstance(node, ast.Assign):
                    for target in node.targets:
                        latest.pop(getattr(target, "id", ""), None)
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    for alias in node.names:
                        text = ast.unparse(type(node)(**{**dict(ast.iter_fields(node)), "names": [alias]}))
                        bound = alias.asname or alias.name.partition(".")[0]
                        if bound == "*":
                            general[text] = None
                        elif bound in latest and "." in alias.name and not alias.asname:
                            latest[bound] = "\n".join(sorted({*latest[bound].split("\n"), text}))
                        else:
                            latest[bound] = text
    return latest, list(general)


def _constant(name: str, value: object) -> str | None:
    with suppress(ValueError, SyntaxError):
        if type(ast.literal_eval(repr(value))) is type(value):
            return f"{name} = set({sorted(value, key=repr)!r})" if type(value) is set else f"{name} = {value!r}"
    return None


def _global_names(text: str) -> list[str]:
    """Return the names that the code reads from its module."""
    tables, names = [symtable.symtable(text, "cell", "exec")], set()
    while tables:
        table = tables.pop()
        names |= {one.get_name() for one in table.get_symbols() if one.is_global() and one.is_referenced()}
        tables += table.get_children()
    return sorted(names)

"""A user's modules as text. They are read once, so every worker runs what was hashed without needing the files."""

import ast
import importlib
import importlib.abc
import importlib.util
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Literal

from lethe_ray.errors import BadValue, InputError, suggest
from lethe_ray.storage import digest

Role = Literal["method", "metric", "model"]
_LIBRARY_FOLDERS = "site-packages", "dist-packages"


@dataclass(frozen=True)
class ModuleSource:
    file: str
    """The path relative to the folder that holds the top-level module."""
    text: str

    @property
    def is_package(self) -> bool:
        return self.file.endswith("/__init__.py")


@dataclass(frozen=True)
class UserCode:
    """A module, and every module in its folder that it imports, directly or not."""

    folder: Path
    sources: dict[str, ModuleSource]
    role: Role = "method"

    @classmethod
    def find(cls, module: str, folders: Sequence[Path], role: Role = "method") -> "UserCode":
        """Read a module and its imports from the first of `folders` that has it, or else from where Python would."""
        top = module.partition(".")[0]
        roots = chain(folders, map(Path, sys.path), _editable_roots(top))
        folder = next((root.absolute() for root in roots if _read(root, module)), None)
        if folder is None and not folders:
            raise BadValue((), f"its entry point names the module {module}, which has no source. Install it again.")
        if folder is None:
            there = [file.stem for file in folders[0].glob("*.py")]
            hint = suggest(module, there) if there else "Put it beside the sweep file."
            file = f"{module.replace('.', '/')}.py"
            raise BadValue((), f"there is no {file} in {folders[0]}, nor is it installed. {hint}")
        return cls._with_imports(folder, top, {}, list(_with_parents(module)), role)

    @classmethod
    def of_text(cls, module: str, text: str, folder: Path, role: Role) -> "UserCode":
        """Return a module that has no file, with what it imports from `folder`."""
        source = ModuleSource(f"{module}.py", text)
        return cls._with_imports(folder, module, {module: source}, list(_imports(module, source)), role)

    @classmethod
    def _with_imports(
        cls, folder: Path, top: str, sources: dict[str, ModuleSource], pending: list[str], role: Role
    ) -> "UserCode":
        installed = folder.name in _LIBRARY_FOLDERS
        while pending:
            name = pending.pop()
            package = name.partition(".")[0]
            if name in sources or package == "lethe_ray" or (installed and package != top):
                continue
            if source := _read(folder, name):
                if name == package:
                    _refuse_shadowing(name, folder / source.file)
                sources[name] = source
                pending += _imports(name, source)
        for parent in {parent for name in sources for parent in _with_parents(name)} - sources.keys():
            sources[parent] = ModuleSource(f"{parent.replace('.', '/')}/__init__.py", "")  # a namespace package
        return cls(folder, sources, role)

    @property
    def key(self) -> str:
        return digest({name: source.text for name, source in self.sources.items()})

    @property
    def files(self) -> dict[str, bytes]:
        return {source.file: source.text.encode() for source in self.sources.values()}

    def import_module(self, name: str) -> ModuleType:
        found = (one for one in sys.meta_path if isinstance(one, _Importer) and one.code.role == self.role)
        importer = next(found, None) or _Importer(self.role)
        sys.meta_path[:] = [importer, *(one for one in sys.meta_path if one is not importer)]
        importer.serve(self)
        return importlib.import_module(name)

    @contextmanager
    def wrap_errors(self, problem: str) -> Iterator[None]:
        """Re-raise an exception from this code as `BadValue`, with the line that raised it."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError):
                raise
            files = {str(self.folder / source.file) for source in self.sources.values()}
            frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
            if isinstance(error, SyntaxError):
                frames.append((error.filename or "", error.lineno))
            location = next((f" at {file}:{line}" for file, line in reversed(frames) if file in files), "")
            cause = " ".join((error.msg if isinstance(error, SyntaxError) else str(error)).split())[:500].rstrip(".")
            raise BadValue((), f"{problem}{location}: {type(error).__name__}: {cause}.") from error


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that serves one `UserCode` ahead of any files. A job needs at most one for each role at a time."""

    def __init__(self, role: Role) -> None:
        self.code = UserCode(Path(), {}, role)

    def serve(self, code: UserCode) -> None:
        if code != self.code:
            for name in (*self.code.sources, *code.sources):
                sys.modules.pop(name, None)
            self.code = code

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.code.sources:
            return None
        source = self.code.sources[name]
        file = self.code.folder / source.file
        inside = [str(file.parent)] if source.is_package else None
        return importlib.util.spec_from_file_location(name, file, loader=self, submodule_search_locations=inside)

    def exec_module(self, module: ModuleType) -> None:
        source = self.code.sources[module.__name__]
        file = str(self.code.folder / source.file)
        linecache.cache[file] = len(source.text), None, source.text.splitlines(keepends=True), file  # for tracebacks
        exec(compile(source.text, file, "exec"), module.__dict__)


def _editable_roots(package: str) -> Iterator[Path]:
    """Yield the folder that holds a package which was installed with an import hook, and so is not on `sys.path`."""
    for finder in (one for one in sys.meta_path if not isinstance(one, _Importer)):
        if (spec := finder.find_spec(package, None)) and spec.has_location and spec.origin:
            yield Path(spec.origin).parents[bool(spec.submodule_search_locations)]


def _read(folder: Path, module: str) -> ModuleSource | None:
    stem = module.replace(".", "/")
    for file in (f"{stem}/__init__.py", f"{stem}.py"):
        try:
            return ModuleSource(file, importlib.util.decode_source((folder / file).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            continue
        except (OSError, ValueError, SyntaxError) as error:
            raise BadValue((), f"{folder / file} cannot be read ({error}). Save it as UTF-8.") from error
    return None


def _refuse_shadowing(name: str, file: Path) -> None:
    found = PathFinder.find_spec(name, [path for path in sys.path if Path(path).name in _LIBRARY_FOLDERS])
    origin = found.origin if found else None
    if name in sys.stdlib_module_names or (origin and file.read_bytes() != Path(origin).read_bytes()):
        raise BadValue((), f"{file} has the name of a module of Python or of an installed package. Rename it.")


def _with_parents(module: str) -> Iterator[str]:
    parts = module.split(".")
    return (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _imports(module: str, source: ModuleSource) -> Iterator[str]:
    """Yield every imported name that may be a module, including those imported inside functions."""
    try:
        nodes = list(ast.walk(ast.parse(source.text)))
    except (SyntaxError, ValueError):
        return  # importing it will report this
    package = module.split(".") if source.is_package else module.split(".")[:-1]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (name for alias in node.names for name in _with_parents(alias.name))
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield from _with_parents(".".join(filter(None, [*base, node.module, alias.name])))

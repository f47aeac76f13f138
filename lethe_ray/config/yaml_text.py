"""Reads and writes YAML 1.2, within limits that keep a hostile or mistaken file cheap to refuse."""

import codecs
import io
import os
import warnings
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from lethe_ray.errors import Key, dotted, one_line, show

MAX_BYTES = 64 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000


class BadYaml(ValueError):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


class Parsed(NamedTuple):
    value: Any
    lines: dict[Key, int]


class _Constructor(SafeConstructor):
    """Reads `name: 2026-12-25` as text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    """Escapes unprintable text. Outside double quotes, some Unicode line breaks would read back as a space."""

    def represent_str(self, text: str) -> nodes.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text.isprintable() else '"')


_Representer.add_representer(str, _Representer.represent_str)


def decode(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise BadYaml(f"the file is larger than {MAX_BYTES // 1024} KiB, the limit for a sweep file. Shorten it.")
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise BadYaml("this is not UTF-8 text. Save the file as UTF-8.", line) from None


def parse(text: str) -> Parsed:
    lines: dict[Key, int] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            _check_size(text)
            reader = _reader()
            root = reader.compose(text)
            if root is None:
                return Parsed(None, lines)
            _note_lines(root, (), lines)
            return Parsed(plain(reader.constructor.construct_document(root)), lines)
    except BadYaml:
        raise
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        source = text.splitlines()[mark.line : mark.line + 1] if mark else []
        tabbed = any("\t" in line for line in source)
        fix = "Use spaces, not tabs." if tabbed else "Check the indentation, brackets and quotes."
        before, found, _ = text.partition("\N{NO-BREAK SPACE}")
        if found:  # it looks like a space, and the parser may stumble only some lines later
            fix += f" Line {len((before + found).splitlines())} has a no-break space; type a plain one."
        near = f" near {show(source[0].strip(), 60)}" if source else ""
        raise BadYaml(f"not valid YAML{near}: {error.problem}. {fix}", mark.line + 1 if mark else None) from None
    except (YAMLError, ValueError, KeyError, TypeError, IndexError, AssertionError) as error:
        raise BadYaml(f"not valid YAML: {one_line(error)}. Remove any tags and control characters.") from None


def plain(value: Any) -> Any:
    """Return a deep copy made of lists and dicts with string keys, in which no part is shared."""
    count = 0

    def copy(part: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        _check_limits(depth, count, None)
        if hasattr(part, "items"):
            return {_checked(str(key)): copy(item, depth + 1) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [copy(item, depth + 1) for item in part]
        if isinstance(part, str):
            return _checked(part)
        return part.__fspath__() if hasattr(part, "__fspath__") else part

    return copy(value, 0)


def dump(value: Any) -> str:
    writer = YAML(typ="safe", pure=True)
    writer.Representer = _Representer
    writer.representer.sort_base_mapping_type_on_output = False
    writer.width = MAX_BYTES
    text = io.StringIO()
    writer.dump(plain(value), text)
    return text.getvalue()


def _checked(text: str) -> str:
    """Return the text, or raise `BadYaml` if it cannot be part of a path, as names and labels must."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadYaml(f"{text!a} is not valid Unicode text. Type it again.") from None
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        problem = f"{text!a} cannot be written in {error.encoding}, this locale's encoding. Set PYTHONUTF8=1."
        raise BadYaml(problem) from None
    if "\0" in text:
        raise BadYaml(f"{show(text)} holds a NUL character. Remove it.")
    return text


def _reader() -> YAML:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    return reader


def _check_size(text: str) -> None:
    """Check the limits on depth and size, counting what aliases would expand to without expanding them."""
    count = 0
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in _reader().parse(text):
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise BadYaml(f"the alias *{event.anchor} is inside its own anchor. Remove it.", line)
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            count += 1
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            if anchor is not None:
                sizes[anchor] = count - before
        _check_limits(len(opened), count, line)


def _check_limits(depth: int, count: int, line: int | None) -> None:
    if depth > MAX_DEPTH:
        raise BadYaml(f"values are nested more than {MAX_DEPTH} deep, which is the limit. Flatten them.", line)
    if count > MAX_VALUES:
        problem = f"there are over {MAX_VALUES:,} values with aliases expanded, which is the limit. Use fewer."
        raise BadYaml(problem, line)


def _note_lines(node: nodes.Node, key: Key, lines: dict[Key, int]) -> None:
    _check_limits(len(key), 0, node.start_mark.line + 1)
    if isinstance(node, nodes.SequenceNode):
        for index, item in enumerate(node.value):
            lines[*key, index] = item.start_mark.line + 1
            _note_lines(item, (*key, index), lines)
    elif isinstance(node, nodes.MappingNode):
        for name, item in node.value:
            line = name.start_mark.line + 1
            if not isinstance(name, nodes.ScalarNode):
                raise BadYaml("a key is a list or a mapping. Use a plain name.", line)
            child = (*key, name.value)
            if child in lines:
                raise BadYaml(f"{dotted(child)} is given twice, first on line {lines[child]}. Keep one of them.", line)
            lines[child] = line
            _note_lines(item, child, lines)

"""Load YAML 1.2 as plain data, recording the line of every key for error messages."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from kernelsweep.core.errors import InputError

MAX_FILE_BYTES = 2**20
MAX_NODES = 200_000  # Counted with aliases expanded: nested ones grow exponentially.
MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"
_QUOTING_HINT = "inside { } or [ ], put an expression that has commas or brackets in quotes"

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class YamlPath:
    """A key path in a YAML document. `yaml_path / "args" / "x"` appends keys."""

    file: str
    lines: Mapping[Keys, int] = field(default_factory=dict)
    keys: Keys = ()

    def __truediv__(self, key: str | int) -> "YamlPath":
        return YamlPath(self.file, self.lines, (*self.keys, key))

    def __str__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        # A shorthand has fewer levels than its model, so keys that are absent from the file are skipped.
        matched_keys: Keys = ()
        for key in self.keys:
            spellings = (
                keys for keys in self.lines if keys[:-1] == matched_keys and _matches_key(keys[-1:], key)
            )
            matched_keys = (
                (*matched_keys, key) if (*matched_keys, key) in self.lines else next(spellings, matched_keys)
            )
        line = f":{self.lines[matched_keys]}" if matched_keys in self.lines else ""
        path = ".".join(key for key in self.keys if isinstance(key, str))
        return f"{self.file}{line}: {path}" if path else f"{self.file}{line}"

    def make_error(self, cause: str) -> InputError:
        return InputError(f"{self}: {cause}" if self.file else cause)


def _matches_key(last: Keys, key: str | int) -> bool:
    return bool(last) and str(last[0]).lower().replace("-", "_") == key


def read_document(path: Path) -> tuple[Any, YamlPath]:
    """Return the data in the YAML file `path`, and the path of its root. Raises InputError."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: a YAML file may contain at most 1 MiB; put data in a .npy file")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path}:1: contains NUL bytes, as UTF-16 does; save it as UTF-8")
    reader = _YamlReader(path)
    try:
        root = reader.yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "))  # As pasted from a web page.
        data = {} if root is None else reader.read_node(root, ())
    except MarkedYAMLError as error:
        raise _convert_syntax_error(path, text, error) from None
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise InputError(f"{path}:{line}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply, or has an alias inside its own anchor") from None
    return data, YamlPath(str(path), reader.lines)


def _convert_syntax_error(path: Path, text: str, error: MarkedYAMLError) -> InputError:
    mark = error.problem_mark or error.context_mark
    cause = str(error.problem)
    if text[mark.index : mark.index + 1] == "\t":
        cause = "a tab; YAML takes only spaces here"
    elif "flow" in (error.context or ""):
        mark = error.context_mark or mark
        cause += f"; close every bracket, and {_QUOTING_HINT}"
    return InputError(f"{path}:{mark.line + 1}: not valid YAML: {cause}")


class _YamlReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.yaml = YAML(typ="safe", pure=True)
        self.lines: dict[Keys, int] = {(): 1}
        self.node_count = 0

    def make_error(self, node: Node, cause: str) -> InputError:
        return InputError(f"{self.path}:{node.start_mark.line + 1}: {cause}")

    def read_node(self, node: Node, keys: Keys, in_brackets: bool = False) -> Any:
        self.node_count += 1
        if len(keys) > MAX_DEPTH:
            raise RecursionError
        if self.node_count > MAX_NODES:
            raise self.make_error(node, f"a YAML file may contain at most {MAX_NODES:,} values")
        if not str(node.tag).startswith(_TAG) or "python" in str(node.tag):
            raise self.make_error(node, f"the tag {node.tag} is not supported")
        if isinstance(node, ScalarNode):
            return self.read_scalar(node, in_brackets)
        if isinstance(node, MappingNode):
            return self.read_mapping(node, keys)
        for index, item in enumerate(node.value):
            self.lines[*keys, index] = item.start_mark.line + 1
        in_brackets = getattr(node, "flow_style", False)
        return [self.read_node(item, (*keys, index), in_brackets) for index, item in enumerate(node.value)]

    def read_scalar(self, node: ScalarNode, in_brackets: bool) -> Any:
        kind, text = str(node.tag).removeprefix(_TAG), node.value
        if in_brackets and not node.style and text.count("(") > text.count(")"):
            raise self.make_error(node, f"'{text}' lacks a ')'; {_QUOTING_HINT}")
        # [1,000] is the list of 1 and 0 to YAML, and 010 is eight to a C programmer.
        if kind == "int" and re.fullmatch(r"[-+]?0\d+", text):
            raise self.make_error(
                node, f"'{text}': write numbers without leading zeros or thousands separators"
            )
        if kind not in ("int", "float", "bool", "null"):
            return text
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self.make_error(node, f"'{text[:40]}' is not a valid {kind}") from None

    def read_mapping(self, node: MappingNode, keys: Keys) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        entries: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.make_error(key, "a key must be a name")
            name, line = key.value, key.start_mark.line + 1
            if name == "<<":
                inherited |= self.read_merge_key(value, keys)
                continue
            if name in entries:
                raise self.make_error(
                    key, f"'{name}' is repeated; it is first on line {self.lines[*keys, name]}"
                )
            if node.flow_style and re.fullmatch(r"\w+:\S.*", name):
                raise self.make_error(key, f"'{name}' needs a space after the colon")
            self.lines[*keys, name] = line
            entries[name] = self.read_node(value, (*keys, name), node.flow_style)
        return inherited | entries

    def read_merge_key(self, node: Node, keys: Keys) -> dict[str, Any]:
        parents = [node] if isinstance(node, MappingNode) else node.value
        if not all(isinstance(parent, MappingNode) for parent in parents):
            raise self.make_error(node, "<< takes a mapping or a list of them")
        return {key: value for parent in parents[::-1] for key, value in self.read_node(parent, keys).items()}

"""Validate the entries of `reference` and find their dependencies, without running them."""

import ast
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from kernelsweep.core.errors import suggest_name
from kernelsweep.core.hashing import compute_hash
from kernelsweep.study import array_expressions
from kernelsweep.study.case import ReferenceDependencies
from kernelsweep.study.data_files import hash_file, require_file
from kernelsweep.study.expressions import resolve_name
from kernelsweep.study.kernel_model import KernelModel
from kernelsweep.study.validators import describe_value
from kernelsweep.study.yaml_loader import YamlPath

PYTHON_REFERENCE = re.compile(r"(?P<file>.+\.py)\s*:\s*(?P<function>\w+)")


class References:
    def __init__(
        self, model: KernelModel, yaml_path: YamlPath, known_names: Collection[str], directory: Path
    ) -> None:
        self.directory = directory
        self.texts: dict[str, str] = {}
        self.dependencies: dict[str, ReferenceDependencies] = {}
        self.files: dict[str, str] = {}
        self.uninitialized_names = {name for name, argument in model.args.items() if not argument.kind}
        self.known_names = {*known_names, *model.args}
        outputs = [name for name, argument in model.args.items() if argument.output]
        entries = model.reference
        if not isinstance(entries, Mapping):
            if len(outputs) > 1 and not PYTHON_REFERENCE.fullmatch(str(entries)):
                raise yaml_path.make_error(
                    f"there are several outputs, so name one: {{{outputs[0]}: EXPRESSION}}"
                )
            entries = dict.fromkeys(outputs, entries)
        for spelling, value in entries.items():
            if not (name := resolve_name(spelling, outputs)):
                hint = "give it `output: true`" if spelling in model.args else suggest_name(spelling, outputs)
                raise (yaml_path / spelling).make_error(f"'{spelling}' is not an output; {hint}")
            self.texts[name] = _format_reference(value, yaml_path / spelling)
            self.dependencies[name] = self._trace_dependencies(self.texts[name], yaml_path / spelling)

    def _trace_dependencies(self, text: str, yaml_path: YamlPath) -> ReferenceDependencies:
        files: dict[str, str] = {}
        if match := PYTHON_REFERENCE.fullmatch(text):
            path = require_file(self.directory, match["file"], yaml_path)
            names = self._resolve_parameters(path, match["function"], yaml_path)
            files = self._hash_files(path, yaml_path)
            text = match["function"]
        elif re.search(r"\.py\b", text):
            raise yaml_path.make_error(f"'{text}': write a Python reference as file.py:function")
        else:
            try:
                names = array_expressions.resolve_names(text, self.known_names)
            except ValueError as error:
                raise yaml_path.make_error(str(error)) from None
        for name in self.uninitialized_names.intersection(names.values()):
            raise yaml_path.make_error(
                f"'{name}' has no contents before the run, so a reference cannot read it"
            )
        self.files |= files
        names = {spelling: name for spelling, name in names.items() if name in self.known_names}
        return ReferenceDependencies(
            names, compute_hash(text, list(files.values())), tuple(files), str(yaml_path)
        )

    def trace_verify(self, text: str, yaml_path: YamlPath) -> ReferenceDependencies:
        """Check the `verify` entry, and return the files that it depends on."""
        if not (match := PYTHON_REFERENCE.fullmatch(text)):
            raise yaml_path.make_error(f"'{text}': write `verify` as file.py:function")
        path = require_file(self.directory, match["file"], yaml_path)
        spec = _find_function(path, match["function"], yaml_path).args
        positional_count = len(spec.posonlyargs) + len(spec.args)
        if positional_count - len(spec.defaults) > 2 or (positional_count < 2 and not spec.vararg):
            raise yaml_path.make_error(
                f"{match['function']} in {path.name} must take two arguments, `outputs` and `references`: "
                "dicts of arrays by buffer name"
            )
        files = self._hash_files(path, yaml_path)
        self.files |= files
        return ReferenceDependencies(
            {}, compute_hash(match["function"], list(files.values())), tuple(files), str(yaml_path)
        )

    def _hash_files(self, path: Path, yaml_path: YamlPath) -> dict[str, str]:
        return {
            os.path.relpath(file, self.directory): hash_file(file, yaml_path)
            for file in _find_transitive_files(path, yaml_path)
        }

    def _resolve_parameters(self, path: Path, function: str, yaml_path: YamlPath) -> dict[str, str]:
        spec = _find_function(path, function, yaml_path).args
        readable = self.known_names - self.uninitialized_names
        names = {name: name for name in sorted(readable)} if spec.kwarg else {}
        optional = {parameter.arg for parameter in spec.args[len(spec.args) - len(spec.defaults) :]}
        optional |= {
            parameter.arg
            for parameter, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
            if default
        }
        for parameter in (*spec.args, *spec.kwonlyargs):
            if name := resolve_name(parameter.arg, self.known_names):
                names[parameter.arg] = name
            elif parameter.arg not in optional:
                raise yaml_path.make_error(
                    f"{function} in {path.name} takes '{parameter.arg}', which kernel.yaml does not have; "
                    + suggest_name(parameter.arg, sorted(readable))
                )
        return names


def _format_reference(value: Any, yaml_path: YamlPath) -> str:
    if isinstance(value, Mapping):
        members = (
            f"{str(name)!r}: ({_format_reference(member, yaml_path / name)})"
            for name, member in value.items()
        )
        return "{" + ", ".join(members) + "}"
    if not isinstance(value, str | int | float):
        raise yaml_path.make_error(
            f"expected an expression or file.py:function; found {describe_value(value)}"
        )
    return str(value).strip()


def _parse_module(path: Path, yaml_path: YamlPath) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise yaml_path.make_error(f"{path}:{error.lineno}: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise yaml_path.make_error(f"{path}: {error}") from None


def _find_function(path: Path, name: str, yaml_path: YamlPath) -> ast.FunctionDef:
    functions = {
        node.name: node for node in _parse_module(path, yaml_path).body if isinstance(node, ast.FunctionDef)
    }
    if name not in functions:
        raise yaml_path.make_error(f"{path.name} has no `def {name}`; {suggest_name(name, functions)}")
    return functions[name]


def _find_transitive_files(path: Path, yaml_path: YamlPath) -> list[Path]:
    """Return `path`, the local modules that it imports, and the files that their string literals name."""
    files = [path]
    for current_file in files:
        if current_file.suffix == ".py":
            candidates = (
                directory / name
                for name in _list_referenced_paths(_parse_module(current_file, yaml_path))
                for directory in (path.parent, current_file.parent)
            )
            new_files = (file for file in dict.fromkeys(candidates) if file not in files)
            files += list(filter(os.path.isfile, new_files))
    return files


def _list_referenced_paths(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                for stem in ("/".join(parts[: end + 1]) for end in range(len(parts))):
                    yield from (f"{stem}.py", f"{stem}/__init__.py")

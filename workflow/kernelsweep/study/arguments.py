"""The entries of `args`, evaluated at a point of the axes."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from kernelsweep.core.hashing import compute_hash
from kernelsweep.study import array_expressions
from kernelsweep.study.case import Argument, Contents, Number
from kernelsweep.study.data_files import hash_file, require_file
from kernelsweep.study.expressions import MemoizedFunction, ScalarExpression, Scope, collect_names
from kernelsweep.study.kernel_model import ArgumentModel, ContentsModel
from kernelsweep.study.limits import MAX_NUMBERS
from kernelsweep.study.yaml_loader import YamlPath

RANDOM_KINDS = ("uniform", "normal", "integers")


def get_index_names(dimension_count: int) -> dict[str, int]:
    """Map the index variables of an `expr` (`i0` or `i`, `i1` or `j`...) to their axes."""
    return {name: axis for axis in range(dimension_count) for name in (f"i{axis}", *"ijk"[axis : axis + 1])}


def make_constant_argument(name: str, value: Number, location: str) -> Argument:
    """Return a scalar argument for a param, a loop index or a step's `args` entry."""
    return Argument(name, "value", f"{name}={value!r}", (), Contents("constant", (value,)), location=location)


class ContentsTemplate:
    def __init__(
        self,
        model: ContentsModel,
        yaml_path: YamlPath,
        known_names: Collection[str],
        directory: Path,
        dimension_count: int,
    ) -> None:
        if model.kind is None:
            raise yaml_path.make_error("needs contents")
        self.kind: Any = model.kind
        self.yaml_path = yaml_path / self.kind
        self.definition = getattr(model, self.kind)
        self.names: set[str] = set()
        self.files: dict[str, str] = {}
        self.shape: tuple[int, ...] = ()
        self.random = self.kind in RANDOM_KINDS
        if self.kind == "fields":
            self.members = {
                name: ContentsTemplate(member, self.yaml_path / name, known_names, directory, dimension_count)
                for name, member in self.definition.items()
            }
            for member in self.members.values():
                self.names |= member.names
                self.files |= member.files
                self.random |= member.random
        elif self.kind == "file":
            self._read_header(directory)
        elif self.kind == "expr":
            self._check_expression(known_names, dimension_count)
        else:
            self.expressions = [
                ScalarExpression(term, self.yaml_path, known_names) for term in self._flatten_terms()
            ]
            self.names = collect_names(self.expressions)

    def _flatten_terms(self) -> list[Any]:
        table = np.array(self.definition, dtype=object)
        if not table.size or not all(isinstance(term, int | float | str) for term in table.flat):
            raise self.yaml_path.make_error("expected a list of numbers, or nested lists of equal length")
        self.shape = table.shape if self.kind == "values" else ()
        return list(table.flat)

    def _read_header(self, directory: Path) -> None:
        path = require_file(directory, self.definition, self.yaml_path)
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise self.yaml_path.make_error(
                f"'{self.definition}' is not a .npy file of numbers: {error}"
            ) from None
        if array.dtype.kind not in "biufc" and not array.dtype.names:
            raise self.yaml_path.make_error(f"'{self.definition}' has the non-numeric dtype {array.dtype}")
        self.shape = array.shape or (1,)
        _check_size(self.shape, self.yaml_path)
        self.files = {self.definition: hash_file(path, self.yaml_path)}

    def _check_expression(self, known_names: Collection[str], dimension_count: int) -> None:
        indices = {*get_index_names(dimension_count), "index", "lane"}
        try:
            self.resolved_names = array_expressions.resolve_names(
                str(self.definition), {*known_names, *indices}, RANDOM_KINDS
            )
        except ValueError as error:
            raise self.yaml_path.make_error(str(error)) from None
        used_names = set(self.resolved_names.values())
        for name in used_names & indices & set(known_names):
            raise self.yaml_path.make_error(f"'{name}' is both an index and a param; rename the param")
        self.names = used_names & set(known_names)
        self.random = any(name in str(self.definition).lower() for name in RANDOM_KINDS)

    def instantiate(self, scope: Scope) -> Contents:
        value: Any
        if self.kind == "fields":
            value = {name: member.instantiate(scope) for name, member in self.members.items()}
        elif self.kind == "file":
            value = (self.definition, self.files[self.definition])
        elif self.kind == "expr":
            value = (str(self.definition), {name: scope[name] for name in sorted(self.names)})
        elif self.kind == "integers":
            value = tuple(
                expression.evaluate_integer(scope, minimum=-(2**63)) for expression in self.expressions
            )
        else:
            value = tuple(expression.evaluate_number(scope) for expression in self.expressions)
        if self.kind in RANDOM_KINDS:
            self._check_range(*value)
        return Contents(self.kind, value)

    def _check_range(self, first: Number, second: Number) -> None:
        if not math.isfinite(second - first):
            raise self.yaml_path.make_error(f"[{first}, {second}] is not finite")
        if self.kind == "normal" and second < 0:
            raise self.yaml_path.make_error(f"takes [mean, standard deviation], and {second} is negative")
        if self.kind == "uniform" and first > second:
            raise self.yaml_path.make_error(f"takes [low, high], and {first} is greater than {second}")
        # [0, 1] is almost always meant to include 1; a range that shrinks with an axis is not a mistake.
        if self.kind == "integers" and second - first < (1 if self.names else 2):
            raise self.yaml_path.make_error(
                f"takes [low, high] with high exclusive, so [{first}, {second}] has fewer than 2 values; "
                "raise high by one, or use `constant`"
            )


class ArgumentTemplate:
    def __init__(
        self,
        name: str,
        model: ArgumentModel,
        yaml_path: YamlPath,
        known_names: Collection[str],
        directory: Path,
        seed: int,
    ) -> None:
        self.name, self.model, self.yaml_path, self.seed = name, model, yaml_path, seed
        local = model.local is not None
        terms = [model.local] if model.local is not None else model.shape or []
        self.shape = [
            ScalarExpression(term, yaml_path / ("local" if local else "shape"), known_names) for term in terms
        ]
        self.contents = (
            ContentsTemplate(model, yaml_path, known_names, directory, len(terms)) if model.kind else None
        )
        self.instantiate = MemoizedFunction(
            collect_names(self.shape) | (self.contents.names if self.contents else set()), self._build
        )

    def _build(self, scope: Scope) -> Argument:
        shape = tuple(expression.evaluate_integer(scope) for expression in self.shape)
        shape = shape or (self.contents.shape if self.contents else ())
        _check_size(shape, self.yaml_path / "shape")
        contents = self.contents.instantiate(scope) if self.contents else None
        seed = self.seed if self.contents and self.contents.random else None
        kind: Any = "local" if self.model.local is not None else "buffer" if shape else "value"
        key = compute_hash(self.name, shape, _get_hashed_value(contents), seed)
        return Argument(
            self.name, kind, key, shape, contents, self.model.output, str(self.yaml_path), self.model.scratch
        )


def _get_hashed_value(contents: Contents | None) -> Any:
    """Return the part of `contents` that determines the data. A file's path is excluded."""
    if contents is None:
        return None
    if contents.kind == "fields":
        return {name: _get_hashed_value(member) for name, member in contents.value.items()}
    return contents.kind, contents.value[1] if contents.kind == "file" else contents.value


def _check_size(shape: tuple[int, ...], yaml_path: YamlPath) -> None:
    if not 0 < math.prod(shape) <= MAX_NUMBERS:
        size = " × ".join(f"{length:,}" for length in shape)
        raise yaml_path.make_error(
            f"{size} elements: the limit for a buffer is 1 to 2**30 ({MAX_NUMBERS:,}) numbers"
        )

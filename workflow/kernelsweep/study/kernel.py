"""Expand a kernel's directory into one case for each language and point of its axes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelsweep.core.errors import suggest_name
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.paths import normalize_path
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources, find_sources, group_by_language
from kernelsweep.study.arguments import ArgumentTemplate
from kernelsweep.study.axes import AxisProduct, SweepAxis
from kernelsweep.study.case import Case
from kernelsweep.study.data_files import require_file
from kernelsweep.study.expressions import ScalarExpression, collect_names, resolve_name
from kernelsweep.study.kernel_model import KernelModel
from kernelsweep.study.references import References
from kernelsweep.study.steps import LaunchSequence
from kernelsweep.study.study_model import KernelChoice
from kernelsweep.study.validators import validate_model
from kernelsweep.study.yaml_loader import YamlPath, read_document


class KernelDefinition:
    """A kernel.yaml with a study's overrides. The constructor does all validation that needs no compiler."""

    def __init__(self, file: Path, choice: KernelChoice, choice_path: YamlPath, seed: int) -> None:
        self.file = normalize_path(file)
        self.directory, self.choice, self.seed = self.file.parent, choice, seed
        self.name = self.directory.name
        data, self.yaml_path = read_document(file)
        self.model = model = validate_model(KernelModel, data, self.yaml_path)
        self.files = [self.file]
        self.sources = self._read_sources(choice_path)
        self._check_keep(model.keep, self.yaml_path / "keep")
        self._check_keep(choice.keep, choice_path / "keep")
        self.space = AxisProduct(self._build_axes(choice_path))
        known_names = self.space.axes.keys()
        self.args = {
            name: ArgumentTemplate(
                name, argument, self.yaml_path / "args" / name, known_names, self.directory, seed
            )
            for name, argument in model.args.items()
        }
        self.launch_sequence = LaunchSequence(model, self.yaml_path, known_names)
        self.references = References(model, self.yaml_path / "reference", known_names, self.directory)
        self.verify_uses = (
            self.references.trace_verify(model.verify, self.yaml_path / "verify") if model.verify else None
        )
        self.work = {
            name: ScalarExpression(term, self.yaml_path / "work" / name, known_names)
            for name, term in model.work
            if term is not None
        }
        self.data_files = dict(self.references.files)
        for argument in self.args.values():
            self.data_files |= argument.contents.files if argument.contents else {}
        self.files += [self.directory / name for name in self.data_files]
        conditions = [
            ScalarExpression(term, yaml_path / "where" / index, known_names)
            for terms, yaml_path in ((model.where, self.yaml_path), (choice.where, choice_path))
            for index, term in enumerate(terms)
        ]
        sizes = collect_names(length for argument in self.args.values() for length in argument.shape)
        self.points = self.space.generate_points(conditions, sizes | self.launch_sequence.sizes)

    def _read_sources(self, choice_path: YamlPath) -> list[Sources]:
        yaml_path = self.yaml_path / "source"
        paths = [
            require_file(self.directory, name, yaml_path / index)
            for index, name in enumerate(self.model.source)
        ]
        include = [self.directory / name for name in self.model.include]
        for directory in include:
            if not directory.is_dir():
                raise (self.yaml_path / "include").make_error(f"there is no directory {directory}")
        languages = group_by_language(paths)
        if not languages:
            raise yaml_path.make_error("needs a file that ends in .cl (OpenCL) or .cu (CUDA)")
        if self.choice.language and self.choice.language not in languages:
            raise (choice_path / "language").make_error(f"{self.name} has no {self.choice.language} source")
        all_sources = []
        for language in [self.choice.language] if self.choice.language else languages:
            sources, files = find_sources(languages[language], include)
            self.files += files
            all_sources.append(sources)
        return all_sources

    def _build_axes(self, choice_path: YamlPath) -> dict[str, SweepAxis]:
        axes = {
            name: SweepAxis("param", terms, self.yaml_path / "params" / name)
            for name, terms in self.model.params.items()
        }
        for name, terms in self.model.defines.items():
            if name in axes:
                raise (self.yaml_path / "defines" / name).make_error(f"'{name}' is a param too; rename one")
            axes[name] = SweepAxis("define", terms, self.yaml_path / "defines" / name)
        for spelling, terms in self.choice.params.items():
            yaml_path = choice_path / "params" / spelling
            if not (param := resolve_name(spelling, self.model.params)):
                hint = "it is a define" if spelling in axes else suggest_name(spelling, self.model.params)
                raise yaml_path.make_error(f"{self.name} has no param '{spelling}'; {hint}")
            axes[param] = SweepAxis("param", terms, yaml_path)
        for spelling, terms in self.choice.defines.items():
            yaml_path = choice_path / "defines" / spelling
            define = resolve_name(spelling, self.model.defines)
            if spelling in self.model.params or not (define or spelling in self.identifiers):
                hint = "it is a param" if spelling in axes else suggest_name(spelling, self.model.defines)
                raise yaml_path.make_error(f"{self.name} has no define '{spelling}'; {hint}")
            axes[define or spelling] = SweepAxis("define", terms, yaml_path)
        for name, argument in self.model.args.items():
            if name not in axes and not argument.shape and len(argument.constant or ()) == 1:
                axes[name] = SweepAxis("argument", argument.constant or (), self.yaml_path / "args" / name)
        return axes

    @cached_property
    def identifiers(self) -> set[str]:
        """Every identifier in the sources."""
        texts = (text.decode(errors="replace") for sources in self.sources for text in sources.files.values())
        return {identifier for text in texts for identifier in re.findall(r"[A-Za-z_]\w*", text)}

    def _check_keep(self, names: Iterable[str], yaml_path: YamlPath) -> None:
        """Reject names that are absent from the sources. The conversion checks more, but has no YAML line."""
        for index, name in enumerate(names):
            for identifier in set(re.findall(r"[A-Za-z_]\w*", name)) - self.identifiers - {"return"}:
                raise (yaml_path / index).make_error(
                    f"the source has no '{identifier}'; {suggest_name(identifier, sorted(self.identifiers))}"
                )

    def to_study_entry(self) -> dict[str, Any]:
        """Return an entry of `kernels` that gives the same cases from any working directory."""
        path = self.directory if self.file.name == "kernel.yaml" else self.file
        return {**self.choice.model_dump(exclude_defaults=True), "name": str(path)}

    def generate_cases(self) -> Iterator[Case]:
        tolerance = expand_tolerance_families(self.model.tolerance) | expand_tolerance_families(
            self.choice.tolerance
        )
        keep = tuple(dict.fromkeys([*self.model.keep, *self.choice.keep]))
        roles = {name: axis.role for name, axis in self.space.axes.items()}
        derived = frozenset(roles).difference(self.space.independent_names)
        named = frozenset(self.launch_sequence.sizes).union(
            self.launch_sequence.root.collect_names(),
            *(argument.instantiate.names for argument in self.args.values()),
            *(reference.names.values() for reference in self.references.dependencies.values()),
        )
        outputs = [name for name, argument in self.model.args.items() if argument.output]
        references = {name: reference.key for name, reference in self.references.dependencies.items()}
        scratch = [name for name, argument in self.model.args.items() if argument.scratch]
        verify_key = self.verify_uses and self.verify_uses.key
        common_key = compute_hash(
            self.name, outputs, scratch, references, verify_key, tolerance, keep, self.seed
        )
        for point in self.points:
            params = {name: point[name] for name, role in roles.items() if role == "param"}
            defines = {name: point[name] for name, role in roles.items() if role == "define"}
            args = {name: argument.instantiate(point) for name, argument in self.args.items()}
            steps, steps_key = self.launch_sequence.instantiate(point)
            work = {name: float(expression.evaluate_number(point)) for name, expression in self.work.items()}
            key = compute_hash(
                common_key,
                params,
                defines,
                sorted(argument.key for argument in args.values()),
                steps_key,
                work,
            )
            for sources in self.sources:
                options = tuple(getattr(self.model.options, sources.language))
                yield Case(
                    key=compute_hash(key, sources.key, *options),
                    kernel=self.name,
                    directory=self.directory,
                    sources=sources,
                    params=params,
                    defines=defines,
                    args=args,
                    steps=steps[sources.language],
                    reference=self.references.texts,
                    tolerance=tolerance,
                    keep=keep,
                    flops=work.get("flops"),
                    bytes=work.get("bytes"),
                    seed=self.seed,
                    reference_dependencies=self.references.dependencies,
                    data_files=self.data_files,
                    derived_names=derived,
                    referenced_names=named,
                    verify=self.model.verify,
                    verify_dependencies=self.verify_uses,
                    options=options,
                )


def expand_tolerance_families(tolerance: Mapping[str, float]) -> dict[str, float]:
    """Apply a tolerance for fp16 to fp16-packed and its other forms too, unless they have their own entry."""
    families = {name: name.partition("-")[0] for name in PRECISIONS}
    return {name: tolerance[family] for name, family in families.items() if family in tolerance} | {
        **tolerance
    }

"""Evaluate `launch` and `steps`, unrolling repeats."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from kernelsweep.core.flags import Language
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.launch import Launch
from kernelsweep.study.case import Number, Step
from kernelsweep.study.expressions import MemoizedFunction, ScalarExpression, Scope, collect_names
from kernelsweep.study.kernel_model import KernelModel, LaunchModel, StepModel
from kernelsweep.study.limits import MAX_ALL_LAUNCHES, MAX_LAUNCHES, MAX_WORK_ITEMS
from kernelsweep.study.yaml_loader import YamlPath

_CUDA_BLOCKS = {1: (256,), 2: (32, 8), 3: (32, 4, 2)}


class _LaunchTemplate:
    def __init__(self, model: LaunchModel, yaml_path: YamlPath, known_names: Collection[str]) -> None:
        self.yaml_path, self.in_groups = yaml_path, model.groups is not None
        outer = yaml_path / ("groups" if self.in_groups else "global")
        self.outer = [
            ScalarExpression(term, outer, known_names) for term in model.groups or model.global_size or []
        ]
        self.local = [ScalarExpression(term, yaml_path / "local", known_names) for term in model.local or []]
        self.shared = ScalarExpression(model.shared, yaml_path / "shared", known_names)
        self.instantiate = MemoizedFunction(
            collect_names([*self.outer, *self.local, self.shared]), self._build
        )

    def _build(self, scope: Scope) -> Launch:
        sizes = [expression.evaluate_integer(scope) for expression in self.outer]
        local = tuple(expression.evaluate_integer(scope) for expression in self.local)
        for axis, size in enumerate(local):
            sizes[axis] = size * (sizes[axis] if self.in_groups else -(-sizes[axis] // size))
        if math.prod(sizes) > MAX_WORK_ITEMS:
            raise self.yaml_path.make_error(f"{math.prod(sizes):,} work-items exceeds the limit of 2**40")
        return Launch(tuple(sizes), local or None)


class _StepTemplate:
    """One entry of `steps`. It inherits unspecified keys from the enclosing entry or file."""

    def __init__(
        self,
        model: StepModel,
        yaml_path: YamlPath,
        known_names: set[str],
        buffers: set[str],
        parent: "_StepTemplate | None" = None,
    ) -> None:
        self.yaml_path, self.index = yaml_path, model.index
        self.repeat = ScalarExpression(model.repeat, yaml_path / "repeat", known_names)
        if model.index in known_names | buffers:
            raise (yaml_path / "index").make_error(
                f"'{model.index}' is already the name of a param, define, argument or index"
            )
        known_names = known_names | ({model.index} if model.index else set())
        self.entry: str | None = model.entry or (parent.entry if parent else None)
        self.reported_path = yaml_path if parent else yaml_path / "entry"
        self.launch: _LaunchTemplate | None = parent.launch if parent else None
        if model.launch:
            self.launch = _LaunchTemplate(model.launch, yaml_path / "launch", known_names)
        step_args = {
            name: ScalarExpression(term, yaml_path / "args" / name, known_names | buffers)
            for name, term in model.args.items()
        }
        self.args: dict[str, ScalarExpression] = (parent.args if parent else {}) | step_args
        self.children = [
            _StepTemplate(step, yaml_path / "steps" / index, known_names, buffers, self)
            for index, step in enumerate(model.steps or [])
        ]
        if not self.children and not self.launch:
            raise (yaml_path / "launch").make_error("is required, such as {global: n, local: 256}")

    def collect_names(self) -> set[str]:
        step_names = collect_names([self.repeat, *self.args.values()])
        return step_names.union(*(child.collect_names() for child in self.children))

    def collect_size_names(self) -> set[str]:
        return set(self.launch.instantiate.names if self.launch else ()).union(
            *(child.collect_size_names() for child in self.children)
        )

    def unroll(self, scope: Scope, indices: Mapping[str, int]) -> Iterator[Step | None]:
        """Yield each launch, and None for each iteration of a group, so that the limit covers empty loops."""
        for iteration in range(self.repeat.evaluate_integer(scope, minimum=0)):
            inner_indices = {**indices, self.index: iteration} if self.index else indices
            iteration_scope = {**scope, **inner_indices}
            if self.children:
                yield None
                for child in self.children:
                    yield from child.unroll(iteration_scope, inner_indices)
            elif self.launch:
                args = {
                    name: _evaluate_argument(expression, iteration_scope)
                    for name, expression in self.args.items()
                }
                shared = self.launch.shared.evaluate_integer(iteration_scope, minimum=0)
                yield Step(
                    self.entry,
                    self.launch.instantiate(iteration_scope),
                    shared,
                    args,
                    inner_indices,
                    str(self.reported_path),
                )


class _ArgumentName(str):
    """The value of an argument's name in a step's expression, such as `a if t % 2 else b`."""


def _evaluate_argument(expression: ScalarExpression, scope: Scope) -> str | Number:
    value = expression.evaluate(scope)
    return str(value) if isinstance(value, _ArgumentName) else expression.evaluate_number(scope)


class LaunchSequence:
    """A kernel's launches."""

    def __init__(self, model: KernelModel, yaml_path: YamlPath, known_names: Collection[str]) -> None:
        root_model = StepModel.model_construct(entry=model.entry, launch=model.launch, steps=model.steps)
        self.buffers = {name: _ArgumentName(name) for name in model.args if name not in known_names}
        self.root = _StepTemplate(root_model, yaml_path, set(known_names), set(self.buffers))
        self.sizes = self.root.collect_size_names()
        self.instantiate = MemoizedFunction(
            (self.root.collect_names() | self.sizes) & set(known_names), self._build
        )
        self.launch_count = 0

    def _build(self, scope: Scope) -> tuple[dict[Language, tuple[Step, ...]], str]:
        """Return the steps by language, and their hash."""
        yaml_path, steps = self.root.yaml_path / "steps", []
        for iteration_count, step in enumerate(self.root.unroll({**scope, **self.buffers}, {})):
            steps += [step] if step else []
            if len(steps) > MAX_LAUNCHES or iteration_count > 10 * MAX_LAUNCHES:
                raise yaml_path.make_error(f"the repeats exceed the limit of {MAX_LAUNCHES:,} launches")
        if not steps:
            raise yaml_path.make_error("every repeat is 0, so nothing is launched")
        self.launch_count += len(steps)
        if self.launch_count > MAX_ALL_LAUNCHES:
            raise yaml_path.make_error(
                f"over all axes, there are more than the limit of {MAX_ALL_LAUNCHES:,} launches"
            )
        key = compute_hash(
            [(step.entry, vars(step.launch), step.shared, step.args, step.indices) for step in steps]
        )
        return {"opencl": tuple(steps), "cuda": tuple(map(_add_cuda_block, steps))}, key


def _add_cuda_block(step: Step) -> Step:
    """Choose CUDA's block as an OpenCL driver would: a divisor, since the kernel may have no bounds check."""
    if step.launch.local_size:
        return step
    sizes = step.launch.global_size
    block = tuple(
        next(divisor for divisor in range(maximum, 0, -1) if size % divisor == 0)
        for size, maximum in zip(sizes, _CUDA_BLOCKS[len(sizes)], strict=True)
    )
    return replace(step, launch=Launch(sizes, block))

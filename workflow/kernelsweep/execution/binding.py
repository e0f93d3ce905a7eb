"""Matches a case's arguments with the parameters that the source declares."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.signature import Field, Parameter, Signature
from kernelsweep.execution.inputs import (
    check_range,
    check_shape,
    coerce_field_values,
    read_file,
    split_contents_by_field,
)
from kernelsweep.study.arguments import make_constant_argument
from kernelsweep.study.case import Argument, Case, Contents, Step
from kernelsweep.study.expressions import EVALUATION_ERRORS, resolve_name
from kernelsweep.study.limits import MAX_NUMBERS
from kernelsweep.transform.signatures import extract_signatures

_EXPECTED_FORMS = {
    "value": "a number",
    "buffer": "a buffer, such as {shape: n, uniform: [0, 1]}",
    "local": "{local: COUNT}",
    "symbol": "contents, such as {shape: 16, uniform: [0, 1]}",
}


@dataclass(frozen=True)
class BoundStep:
    step: Step
    """`entry` is never None."""
    signature: Signature
    args: dict[str, Argument]
    """By the name of the parameter or symbol."""


def list_entries(case: Case) -> tuple[str | None, ...]:
    """Return the distinct entries that `case` launches. None denotes the only kernel in the source."""
    return tuple(dict.fromkeys(step.entry for step in case.steps))


def bind_to_source(case: Case, arch: str = "") -> tuple[BoundStep, ...]:
    """Parse the source of `case` for the architecture `arch`, and bind each step to its signature."""
    entry_names = list_entries(case)
    try:
        kernels = extract_signatures(
            case.sources, case.defines, () if None in entry_names else map(str, entry_names), arch
        )
    except InputError as error:
        failing_steps = (step for step in case.steps if f"'{step.entry}'" in str(error).partition(";")[0])
        raise InputError(f"{next(failing_steps, case.steps[0]).location}: {error}") from None
    return bind_steps(case, kernels)


def bind_steps(case: Case, kernels: Mapping[str, Signature]) -> tuple[BoundStep, ...]:
    """Bind each step of `case` to its signature in `kernels`. Raises InputError on any mismatch."""
    bound_steps = tuple(_bind_step(case, step, kernels) for step in case.steps)
    first_parameters: dict[str, Parameter] = {}
    checked = set()
    for bound_step in bound_steps:
        for parameter in _list_parameters(bound_step.signature):
            argument = bound_step.args[parameter.name]
            if (key := (argument.key, bound_step.step.entry, parameter.name)) not in checked:
                checked.add(key)
                _check_argument(case, argument, parameter)
                first = first_parameters.setdefault(argument.name, parameter)
                if argument.kind == "buffer" and first.layout != parameter.layout:
                    raise InputError(
                        f"{argument.location}: is passed both as {first.spelling} and as {parameter.spelling}"
                    )
    for argument in case.args.values():
        _check_argument_is_used(case, argument, bound_steps, first_parameters)
    return bound_steps


def _list_parameters(signature: Signature) -> tuple[Parameter, ...]:
    return (*signature.parameters, *signature.symbols)


def _bind_step(case: Case, step: Step, kernels: Mapping[str, Signature]) -> BoundStep:
    if step.entry is None and len(kernels) != 1:
        problem = f"has several kernels, so name one of {', '.join(kernels)}" if kernels else "has no kernel"
        raise InputError(f"{step.location}: the source {problem}")
    entry = step.entry or next(iter(kernels))
    if entry not in kernels:
        raise InputError(
            f"{step.location}: the source has no kernel '{entry}'; {suggest_name(entry, kernels)}"
        )
    signature = kernels[entry]
    names = [parameter.name for parameter in _list_parameters(signature)]
    for name in step.args:
        if not resolve_name(name, names):
            raise InputError(
                f"{step.location}: {entry} has no parameter '{name}'; {suggest_name(name, names)}"
            )
    if signature.shared and not step.shared:
        raise InputError(
            f"{step.location}: {entry} has an extern __shared__ array, so `launch` needs `shared: COUNT`"
        )
    args = {
        parameter.name: _resolve_argument(case, step, signature, parameter)
        for parameter in _list_parameters(signature)
    }
    return BoundStep(replace(step, entry=entry), signature, args)


def _resolve_argument(case: Case, step: Step, signature: Signature, parameter: Parameter) -> Argument:
    names = [parameter.name for parameter in _list_parameters(signature)]
    scalars = {**case.params, **step.indices} if parameter.kind in ("value", "symbol") else {}
    available = {**scalars, **{name: name for name in case.args}}
    # A case-insensitive match applies only if the name is not exactly that of another parameter.
    for candidates in (step.args, available):
        name = parameter.name
        if match := name if name in candidates else resolve_name(name, candidates.keys() - names):
            value = candidates[match]
            if isinstance(value, str):
                return case.args[value]
            # Steps share an argument by name, so a value that varies between steps needs a unique name.
            varies = candidates is step.args or match in step.indices
            return make_constant_argument(
                f"{name}={value}" if varies else match, value, f"{step.location.rpartition(': ')[0]}: {match}"
            )
    unmatched = [name for name in case.args if name not in names and name not in step.args.values()]
    for name in unmatched:
        if suggest_name(name, names) == f"did you mean '{parameter.name}'?":
            raise InputError(
                f"{case.args[name].location}: {signature.entry} has no parameter '{name}'; "
                + suggest_name(name, names)
            )
    location = case.args[unmatched[0]].location if unmatched else next(iter(case.args.values())).location
    raise InputError(
        f"{location.rpartition(': ')[0]}: args: {signature.entry} takes "
        f"`{parameter.spelling} {parameter.name}` "
        f"({signature.location}), so `args` needs '{parameter.name}': {_EXPECTED_FORMS[parameter.kind]}"
        + (
            f"; it has no parameter named {' or '.join(map(repr, unmatched))}"
            if unmatched and len(case.steps) == 1
            else ""
        )
    )


def _check_argument(case: Case, argument: Argument, parameter: Parameter) -> None:
    scalar_count = math.prod(argument.shape) * sum(field.count for field in parameter.layout.fields)
    try:
        if argument.kind not in (("value", "buffer") if parameter.kind == "symbol" else (parameter.kind,)):
            raise ValueError(f"needs {_EXPECTED_FORMS[parameter.kind]}")
        if parameter.kind == "symbol" and math.prod(argument.shape) > parameter.count:
            raise ValueError(
                f"has {math.prod(argument.shape)} elements, but there is room for {parameter.count}"
            )
        if scalar_count > MAX_NUMBERS:
            raise ValueError(f"{scalar_count:,} numbers is past the limit of 2**30 for a buffer")
        if argument.contents:
            layout = parameter.layout
            for field, contents in zip(
                layout.fields, split_contents_by_field(argument.contents, layout), strict=True
            ):
                _check_contents(case, contents, field, argument.shape)
    except EVALUATION_ERRORS as error:
        raise InputError(
            f"{argument.location}: {error}; the source has `{parameter.spelling} {parameter.name}`"
        ) from None


def _check_contents(case: Case, contents: Contents, field: Field, shape: tuple[int, ...]) -> None:
    """Raise ValueError for the errors that are detectable without generating the values."""
    is_integer = field.scalar not in FLOAT_TYPES
    if contents.kind in ("uniform", "normal") and is_integer:
        remedy = f"give '{field.name}' its own contents under `fields`" if field.name else "use `integers`"
        raise ValueError(f"`{contents.kind}` gives fractions, which {field.scalar} cannot hold; {remedy}")
    if contents.kind == "integers" and is_integer:
        check_range(contents.value[0], contents.value[1] - 1, field)
    if contents.kind == "file":
        check_shape(read_file(case, contents, field).shape, field, shape)
    if contents.kind == "values":
        coerce_field_values(np.array(contents.value, object), field, shape)
    if contents.kind == "constant":
        if len(contents.value) not in (1, field.count):
            raise ValueError(
                f"has {len(contents.value)} numbers, not {field.count} (an axis belongs under `params`)"
            )
        coerce_field_values(np.resize(np.array(contents.value, object), field.count), field, ())


def _check_argument_is_used(
    case: Case,
    argument: Argument,
    bound_steps: tuple[BoundStep, ...],
    first_parameters: Mapping[str, Parameter],
) -> None:
    if argument.name in first_parameters:
        receivers = (
            parameter
            for bound_step in bound_steps
            for parameter in _list_parameters(bound_step.signature)
            if bound_step.args[parameter.name] is argument
        )
        if argument.output and all(parameter.const for parameter in receivers):
            raise InputError(
                f"{argument.location}: is an output, but the source has "
                f"`{first_parameters[argument.name].spelling}`"
            )
        return
    # Local memory is used only by the OpenCL source, and a repeat of 0 or an #if can leave an input unused.
    if argument.kind == "local" and case.sources.language == "cuda":
        return
    name_pattern = re.compile(rb"\b%s\b" % argument.name.encode())
    is_mentioned = any(name_pattern.search(text) for text in case.sources.files.values())
    is_reference_input = argument.kind == "buffer" and any(
        argument.name in uses.names.values() for uses in case.reference_dependencies.values()
    )
    if argument.output or is_reference_input or not (is_mentioned or argument.name in case.referenced_names):
        names = [
            parameter.name
            for bound_step in bound_steps
            for parameter in _list_parameters(bound_step.signature)
        ]
        raise InputError(
            f"{argument.location}: no launch has a parameter '{argument.name}'; "
            f"{suggest_name(argument.name, names)}"
        )

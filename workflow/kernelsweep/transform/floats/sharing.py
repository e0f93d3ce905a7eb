"""May-alias analysis of the buffers of different kernels, for sources that have no launches."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernelsweep.transform.ast import Variable
from kernelsweep.transform.floats.expression_graph import FloatDataflow
from kernelsweep.transform.floats.slots import FloatAliasClass

# These name a parameter's role in one kernel and not a buffer: one kernel's `out` is the next one's `in`.
_ROLE_NAME = re.compile(
    r"(?:in|out)(?:puts?)?|src|source|de?st|destination|[io]?data|buf(?:fer)?|results?|arr(?:ay)?|values|ptr"
    r"|old|new|prev|next|cur(?:r|rent)?|[lr]hs"
)


class BufferParameter(NamedTuple):
    parameter: Variable
    specific_names: frozenset[str]
    """The specific names of all the buffers of its kernel."""


def find_aliases(
    dataflow: FloatDataflow, roots: Iterable[FloatAliasClass], by_name_only: bool = False
) -> Iterator[tuple[FloatAliasClass, FloatAliasClass]]:
    """Yield `(slot, root)` for each buffer that may alias a root, directly or through other buffers.

    A slot that may alias several roots is yielded with the first. With `by_name_only`, two buffers alias
    only if they have the same specific name.
    """
    may_alias = _has_same_specific_name if by_name_only else _may_alias
    remaining: dict[FloatAliasClass, list[BufferParameter]] = defaultdict(list)
    for kernel in (function for function in dataflow.functions if function.kernel):
        parameters = list(filter(_is_floating_buffer, kernel.parameters))
        names = frozenset(parameter.name for parameter in parameters if _is_specific_name(parameter.name))
        for parameter in parameters:
            remaining[dataflow.alias_classes[parameter]].append(BufferParameter(parameter, names))
    for root in roots:
        pending = remaining.pop(root, [])
        while pending:
            buffer = pending.pop()
            for alias_class, others in list(remaining.items()):
                if alias_class.original_type == root.original_type and any(
                    may_alias(buffer, other) for other in others
                ):
                    pending += remaining.pop(alias_class)
                    yield alias_class, root


def _may_alias(first: BufferParameter, second: BufferParameter) -> bool:
    """A specific name that both kernels use identifies one buffer. Their other buffers may alias freely."""
    left, right = first.parameter, second.parameter
    is_identified = left.name in second.specific_names or right.name in first.specific_names
    return left.owner is not right.owner and (left.name == right.name or not is_identified)


def _has_same_specific_name(first: BufferParameter, second: BufferParameter) -> bool:
    return first.parameter.name == second.parameter.name and first.parameter.name in first.specific_names


def _is_floating_buffer(parameter: Variable) -> bool:
    return (
        bool(parameter.type.target) and parameter.type.base.floating and parameter.type.base.space != "local"
    )


def _is_specific_name(name: str) -> bool:
    stem = name.lower().removeprefix("d_").removeprefix("g_").removesuffix("_d").rstrip("0123456789_")
    return len(stem) > 1 and not _ROLE_NAME.fullmatch(stem)

"""Compiles the probe that records a case's ranges, once for many cases where it can.

A probe is never timed, so it may load a define from memory. Cases that differ only in such defines then share
one binary. If the language requires a constant, the compilation fails and the define stays a constant.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from kernelsweep.compilers import toolchain
from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.errors import CompileError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.execution.program import CompiledVariant
from kernelsweep.execution.variant_compilation import bind_request, compile_program
from kernelsweep.study.case import Variant
from kernelsweep.transform import pipeline
from kernelsweep.transform.floats.range_instrumentation import spell_record_element

MAX_RUNTIME_DEFINES = 3
_failed_attempts: set[str] = set()


def prepare_probe(
    variant: Variant, capabilities: DeviceCapabilities, varying: Sequence[str] = ()
) -> CompiledVariant:
    """Compile the range probe of `variant`. `varying` names the defines that differ in other cases."""
    steps, request = bind_request(variant, capabilities, None)
    probe, case = pipeline.build_probe(request), variant.case
    fast_variant = replace(variant, flags=toolchain.get_fast_compile_flags(variant.device))

    def compile_with_runtime_defines(names: Sequence[str]) -> CompiledVariant:
        loads = {
            name: spell_record_element(index) for index, name in enumerate(names, probe.record_bytes // 4)
        }
        probe_variant = replace(fast_variant, case=replace(case, defines={**case.defines, **loads}))
        program = compile_program(probe_variant, steps, probe.conversion)
        tail = tuple(int(case.defines[name]) for name in names)
        return replace(program, case=case, record_bytes=probe.record_bytes, record_tail=tail)

    referenced = dict(toolchain.find_referenced_defines(case.defines, probe.conversion.text))
    for names in _iterate_subsets(
        [name for name in varying if name in referenced and _is_int32(case.defines[name])]
    ):
        if (attempt := compute_hash(probe.conversion.text, names)) not in _failed_attempts:
            try:
                return compile_with_runtime_defines(names)
            except CompileError:
                _failed_attempts.add(attempt)
    return compile_with_runtime_defines(())


def _is_int32(value: object) -> bool:
    return type(value) is int and abs(value) < 2**31


def _iterate_subsets(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the non-empty subsets of the first `MAX_RUNTIME_DEFINES` names, largest first."""
    for size in range(min(len(names), MAX_RUNTIME_DEFINES), 0, -1):
        yield from combinations(names[:MAX_RUNTIME_DEFINES], size)

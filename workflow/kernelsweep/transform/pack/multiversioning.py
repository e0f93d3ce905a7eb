"""Emits a packed kernel body: a fast version guarded by its assumptions, and a general fallback."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from kernelsweep.transform import ast
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.ir.nodes import (
    Block,
    NameAllocator,
    WhileLoop,
    has_synchronization,
    make_address,
    make_read,
    walk_statements,
)
from kernelsweep.transform.options import KernelCall
from kernelsweep.transform.pack.analysis import PackingAnalysis, is_alignable
from kernelsweep.transform.pack.boundary_specialization import may_clamp
from kernelsweep.transform.pack.launch_mapping import LaneMapping, is_cooperative
from kernelsweep.transform.pack.legality import lower_packable_kernel
from kernelsweep.transform.pack.pairing import is_half
from kernelsweep.transform.pack.predication import StatementEmitter, find_paired_variables
from kernelsweep.transform.pack.printer import LanePrinter, format_address_space, parenthesize
from kernelsweep.transform.pack.uniformity import UniformityAnalysis

_THREAD_INDEX = {
    "cuda": ("blockIdx.x * blockDim.x + threadIdx.x", "threadIdx.x"),
    "opencl": ("get_global_id(0) - get_global_offset(0)", "get_local_id(0)"),
}


@dataclass(frozen=True)
class PackedBody:
    lines: list[str]
    mapping: LaneMapping
    size_assumptions: list[str]
    """Descriptions of the fast version's assumptions about integer arguments."""


class VersionEmitter:
    def __init__(
        self,
        unit: ast.TranslationUnit,
        function: ast.Function,
        dialect: Dialect,
        width: int,
        calls: Sequence[KernelCall],
    ) -> None:
        self.unit, self.function, self.dialect, self.width, self.calls = unit, function, dialect, width, calls
        self.baseline = self.fast = baseline = self._analyze_kernel()
        # Unrolling a short sliding-window loop gives each iteration a known alignment.
        if sliding := {
            loop.unroll_key
            for loop in _find_unrollable_loops(baseline.body)
            if self._has_sliding_access(loop)
        }:
            self.fast = self._analyze_kernel(sliding)
        self.assumptions: dict[str, tuple[str, str]] = {}
        """The run-time test and the description of each assumption, keyed by parameter name."""

    def emit_versions(self) -> PackedBody:
        baseline, grouped = self.baseline, self.baseline.mapping.grouped
        printer = self._create_emitter(baseline, baseline.uniformity, 1).printer
        for name, value in baseline.kernel.macros.items():
            printer.lines += [
                f"#if ({name}) != ({value})",
                f'#error "this kernel was packed for {name}={value}"',
                "#endif",
            ]
        self._declare_memory_variables(printer)
        printer.emit_line(
            f"const int kp_item = (int)({_THREAD_INDEX[self.dialect.language][grouped]}) * KP_WIDTH;"
        )
        if baseline.uses_offset:
            printer.emit_line("const size_t kp_offset = get_global_offset(0);")
            self.assumptions["kp_offset"] = "kp_offset == 0", ""
        if has_synchronization(baseline.body) and not self.dialect.allows_barrier_in_branch:
            return PackedBody(printer.lines + self._emit_masked_version(1), baseline.mapping, [])
        fast = self._emit_fast_version()
        tests = ["kp_item + KP_WIDTH <= kp_size"] * (not grouped) + [
            test for test, _ in self.assumptions.values()
        ]
        if not tests:
            return PackedBody(
                printer.lines + [line.removeprefix("    ") for line in fast], baseline.mapping, []
            )
        with printer.emit_braces("if (" + "\n        && ".join(tests) + ")"):
            if baseline.uses_offset:
                # A variable offset in the indices slows a loop of loads by up to 15% on NVIDIA's OpenCL.
                printer.emit_line("const size_t kp_offset = 0;")
            printer.lines += fast
        with printer.emit_braces("else"):
            if is_cooperative(baseline.kernel):
                printer.emit_line("/* Any size and alignment. */")
                printer.lines += self._emit_masked_version(2)
            else:
                self._emit_serial_version(printer)
        return PackedBody(
            printer.lines,
            baseline.mapping,
            [description for _, description in self.assumptions.values() if description],
        )

    def _analyze_kernel(self, unrolled: Container[object] = ()) -> PackingAnalysis:
        kernel = lower_packable_kernel(self.unit, self.function, unrolled)
        return PackingAnalysis(kernel, self.width, self.calls, self.dialect.language == "cuda")

    def _has_sliding_access(self, loop: WhileLoop) -> bool:
        return any(
            self.baseline.uniformity.get_address_info(access).stride == access.type.size
            for access in self.baseline.find_gathers(loop.body)
        )

    def _create_emitter(
        self, analysis: PackingAnalysis, uniformity: UniformityAnalysis, depth: int
    ) -> StatementEmitter:
        printer = LanePrinter(
            uniformity,
            self.dialect,
            NameAllocator(analysis.kernel.names.used_names),
            analysis.kernel.record_names,
            find_paired_variables(analysis.body, uniformity, self.dialect),
        )
        printer.depth = depth
        return StatementEmitter(printer, analysis.body)

    def _emit_body(
        self, analysis: PackingAnalysis, uniformity: UniformityAnalysis, depth: int, *, masked: bool = False
    ) -> list[str]:
        emitter = self._create_emitter(analysis, uniformity, depth)
        in_range = "KP_MASK(kp_item + 2 * k < kp_size, kp_item + 2 * k + 1 < kp_size)"
        emitter.emit_block(analysis.body, emitter.declare_mask(in_range) if masked else None)
        return emitter.printer.lines

    def _emit_fast_version(self) -> list[str]:
        fast, size = self.fast, self.fast.assumed_info[self.fast.size]
        is_full_pack = size.modulus == self.width and size.residue == 0
        if fast.mapping.grouped and is_full_pack:
            fast.uniformity.used_assumptions.add(fast.size)
        interior = self._emit_interior_version() if not fast.mapping.grouped else []
        lines = self._emit_body(
            fast, fast.uniformity, 2 + bool(interior), masked=fast.mapping.grouped and not is_full_pack
        )
        self._record_assumptions(fast)
        return [*interior, *lines, "        }"] if interior else lines

    def _emit_interior_version(self) -> list[str]:
        """Return the clamp-free version up to the `else` of the clamped one; empty if it saves no gather."""
        baseline = self.baseline
        hoisted = any(source.kind != "global" for source in baseline.kernel.memory_variables.values())
        if hoisted or not may_clamp(baseline.body) or not self.fast.find_gathers():
            return []
        interior = self._analyze_kernel(
            {
                loop.unroll_key
                for loop in _find_unrollable_loops(baseline.body)
                if baseline.find_gathers(loop.body)
            }
        )
        gather_count, conditions = len(interior.find_gathers()), interior.specialize_interior()
        if len(interior.find_gathers()) >= gather_count:
            return []
        emitter = self._create_emitter(interior, interior.uniformity, 2)
        tests = dict.fromkeys(
            parenthesize(emitter.predicates.build_all_lanes_test(condition, True), 2)
            for condition in conditions
        )
        emitter.printer.emit_line("if (" + "\n            && ".join(tests) + ") {")
        lines = [
            "            /* Away from the ends of the row, no index is clamped. */",
            *self._emit_body(interior, interior.uniformity, 3),
        ]
        self._record_assumptions(interior)
        return [*emitter.printer.lines, *lines, "        } else {"]

    def _record_assumptions(self, analysis: PackingAnalysis) -> None:
        for parameter, info in analysis.assumed_info.items():
            if parameter in analysis.uniformity.used_assumptions:
                value = f"(size_t){parameter.name}" if parameter.type.target else parameter.name
                description = (
                    "" if parameter.type.target else f"{parameter.name} % {info.modulus} is {info.residue}"
                )
                self.assumptions[parameter.name] = (
                    f"({value} & {info.modulus - 1}) == {info.residue}",
                    description,
                )

    def _emit_masked_version(self, depth: int) -> list[str]:
        baseline = self.baseline
        return self._emit_body(
            baseline,
            UniformityAnalysis(baseline.body, baseline.liveness, self.width, baseline.known_info),
            depth,
            masked=True,
        )

    def _emit_serial_version(self, printer: LanePrinter) -> None:
        printer.emit_line("/* Any size and alignment: one work-item after another. */")
        printer.emit_line("#pragma unroll 1")
        with printer.emit_braces(
            "for (int kp_one = kp_item; kp_one < kp_item + KP_WIDTH && kp_one < kp_size; ++kp_one)"
        ):
            self.baseline.item.name = "kp_one"
            printer.lines += self._emit_body(
                self.baseline,
                UniformityAnalysis(self.baseline.body, self.baseline.liveness, 1, {}),
                printer.depth,
            )

    def _declare_memory_variables(self, printer: LanePrinter) -> None:
        kernel = self.baseline.kernel
        for typedef in kernel.typedefs:
            printer.emit_line(typedef)
        for variable, source in kernel.memory_variables.items():
            if source.kind == "global":
                continue
            type, name = variable.type, variable.name
            hidden = (
                self.dialect.hides_alignment
                and is_alignable(source)
                and (is_half(type.element_type, self.dialect) or not type.element_type.scalar_kind)
            )
            shared = self.dialect.language == "cuda" and source.space == "local"
            specifiers = [source.storage, "__shared__" * shared, "KP_ALIGNED" * is_alignable(source)]
            specifiers.append(printer.format_declarator(type, f"kp_{name}_memory" if hidden else name))
            start = (
                f" = {printer.format_expression(kernel.initializers[variable])}"
                if variable in kernel.initializers
                else ""
            )
            printer.emit_line(f"{' '.join(filter(None, specifiers))}{start};")
            if hidden:
                pointer = make_address(make_read(variable), "").type
                declarator, type_name = (
                    printer.format_declarator(pointer, name),
                    printer.format_declarator(pointer),
                )
                first = f"({format_address_space(type.element_type)} char *)kp_{name}_memory + kp_zero()"
                printer.emit_line(f"{declarator} = ({type_name})({first});")


def _find_unrollable_loops(body: Block) -> list[WhileLoop]:
    """Return the innermost loops that have a small constant trip count."""
    loops = (
        statement
        for statement in walk_statements(body)
        if isinstance(statement, WhileLoop) and statement.unroll_key
    )
    return [
        loop
        for loop in loops
        if not any(isinstance(statement, WhileLoop) for statement in walk_statements(loop.body))
    ]

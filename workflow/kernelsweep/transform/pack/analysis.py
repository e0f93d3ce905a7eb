"""Prepares a lowered kernel for packing, and analyzes it under the fast version's assumptions."""

from collections.abc import Sequence
from math import gcd

from kernelsweep.transform import ast
from kernelsweep.transform.ir.liveness import Liveness
from kernelsweep.transform.ir.nodes import INT, SIZE_T, Block, Expr, IRKernel, IRVariable, walk_expressions
from kernelsweep.transform.ir.verifier import verify_kernel
from kernelsweep.transform.options import KernelCall
from kernelsweep.transform.pack.boundary_specialization import InteriorSpecializer
from kernelsweep.transform.pack.launch_mapping import (
    choose_lane_mapping,
    fold_global_ids,
    replace_work_item_ids,
)
from kernelsweep.transform.pack.store_sinking import sink_stores
from kernelsweep.transform.pack.uniformity import MAX_WORD_BYTES, LaneInfo, UniformityAnalysis
from kernelsweep.transform.pack.vectorize_memory import get_access_span


class PackingAnalysis:
    def __init__(self, kernel: IRKernel, width: int, calls: Sequence[KernelCall], cuda: bool) -> None:
        self.kernel, self.body, self.width = kernel, kernel.body, width
        self.item, self.size = IRVariable("kp_item", INT), IRVariable("kp_size", INT, "parameter")
        self.offset = IRVariable("kp_offset", SIZE_T, "parameter")
        fold_global_ids(kernel)
        self._verify_ir("global id folding")
        self.mapping = choose_lane_mapping(kernel, width, [call.launch for call in calls])
        replace_work_item_ids(kernel, self.mapping, self.item, self.size, self.offset, cuda)
        self._verify_ir("work-item id replacement")
        self.uses_offset = any(node.variable is self.offset for node in walk_expressions(self.body))
        sink_stores(self.body, kernel.names)
        self._verify_ir("store sinking")
        self.known_info = {
            self.item: LaneInfo(1, width, 0, non_negative=True),
            self.size: LaneInfo(non_negative=True),
        }
        self.known_info[self.offset] = LaneInfo(non_negative=True)
        self.known_info |= {
            variable: LaneInfo(0, MAX_WORD_BYTES, 0)
            for variable, source in kernel.memory_variables.items()
            if is_alignable(source)
        }
        self.assumed_info = self._build_assumptions(calls)
        self._run_analyses()

    def specialize_interior(self) -> list[Expr]:
        """Specialize the body for the interior of rows, and return the conditions that it then requires."""
        conditions = InteriorSpecializer(self.body, self.uniformity, self.item).conditions
        self._verify_ir("boundary specialization")
        self._run_analyses()
        return conditions

    def find_varying_accesses(self, block: Block | None = None) -> list[Expr]:
        """Return the memory accesses of `block` (default: the body) that differ between lanes."""
        elements = (
            node for node in walk_expressions(self.body if block is None else block) if node.op == "index"
        )
        return [
            element
            for element in elements
            if element.in_memory and not element.type.target and not self.uniformity.is_uniform(element)
        ]

    def find_gathers(self, block: Block | None = None) -> list[Expr]:
        """Return the non-uniform accesses of `block` that cannot use wide loads or stores."""
        return [
            access
            for access in self.find_varying_accesses(block)
            if not get_access_span(access, self.uniformity)
        ]

    def _verify_ir(self, stage: str) -> None:
        verify_kernel(self.kernel, stage, (self.item, self.size, self.offset))

    def _run_analyses(self) -> None:
        self.liveness, initial_info = Liveness(self.body), self.known_info | self.assumed_info
        allowed = frozenset([self.size] * self.mapping.grouped)
        self.uniformity = uniformity = UniformityAnalysis(
            self.body, self.liveness, self.width, initial_info, allowed
        )
        if uniformity.requested_assumptions:
            assumptions = uniformity.used_assumptions.union(
                *(
                    uniformity.get_address_info(access).assumptions
                    for access in self.find_varying_accesses()
                    if get_access_span(access, uniformity)
                )
            )
            if uniformity.requested_assumptions & assumptions - allowed:
                self.uniformity = UniformityAnalysis(
                    self.body, self.liveness, self.width, initial_info, allowed | assumptions
                )

    def _build_assumptions(self, calls: Sequence[KernelCall]) -> dict[IRVariable, LaneInfo]:
        """Assume aligned buffers, and integer arguments with the remainders that they have in `calls`.

        An argument with no known value is assumed to be a multiple of the width.
        """
        assumed = {}
        for parameter in self.kernel.parameters:
            if parameter.type.target and parameter.type.target.element_type.space != "local":
                assumed[parameter] = LaneInfo(0, MAX_WORD_BYTES, 0, frozenset([parameter]))
            elif parameter.type.scalar_kind == "int":
                bounds = (
                    call.bindings[parameter.name].bounds for call in calls if parameter.name in call.bindings
                )
                assumed[parameter] = self._assume_remainder(
                    parameter, [int(end) for ends in bounds if ends for end in ends]
                )
        sizes = [self.mapping.map_launch(call.launch)[1][0] for call in calls]
        # The fast version always tests the offset, so it is not recorded as an assumption.
        assumed[self.offset] = LaneInfo(0, self.width, 0, non_negative=True)
        return assumed | {self.size: self._assume_remainder(self.size, sizes)}

    def _assume_remainder(self, variable: IRVariable, values: list[int]) -> LaneInfo:
        first = values[0] if values else 0
        modulus = gcd(self.width, *(value - first for value in values))
        non_negative = variable is self.size or not variable.type.signed
        return LaneInfo(0, modulus, first % modulus, frozenset([variable] * (modulus > 1)), non_negative)


def is_alignable(source: ast.Variable) -> bool:
    """Return whether `source` is an array that the packed body redeclares, and so can align."""
    return source.kind != "global" and source.type.kind == "array"

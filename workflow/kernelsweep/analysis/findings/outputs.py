"""Findings from the outputs. Each check returns its evidence, or None."""

from kernelsweep.analysis.findings.instruction_mix import InstructionMix
from kernelsweep.core.row import Row

DIFFERENT_OUTPUT = "different-output"


def describe_difference(row: Row, mix: InstructionMix | None = None) -> str | None:
    if not (defines := row["differs_from"]):
        return None
    if (difference := row["output_difference"]) is None:
        return f"its outputs have other sizes than those of {defines}"
    amount = f"by a relative {difference:.2g} (estimated)" if difference else "in their non-finite values"
    return f"its outputs differ from those of {defines} {amount}"

"""The result row: the one declaration of each column's type, description and unit.

The Arrow schema, the dataset's attributes and the table in the docs derive from it. A row is partial while
the engine assembles it, and has every column afterwards, with None for those that do not apply. Read a column
by subscript, which mypy checks; it does not check the key of `get`.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, TypedDict, cast


class VariantColumns(TypedDict, total=False):
    id: Annotated[str, "hash of every input that can change the row"]
    kernel: Annotated[str, "the kernel's directory name"]
    precision: Annotated[str, "the precision"]
    flags: Annotated[str, "the flag set's name"]
    device: Annotated[str, "the device's model, or the compile-only target"]
    language: Annotated[str, "`opencl` or `cuda`"]
    params: Annotated[list[str], "which columns hold this kernel's params"]
    defines: Annotated[list[str], "which columns hold this kernel's defines"]
    derived_axes: Annotated[list[str] | None, "those of its params and defines that are computed from others"]
    keep: Annotated[list[str] | None, "values that tuning pinned to fp32"]
    narrow: Annotated[list[str] | None, "accumulators that tuning narrowed to 16 bits"]
    pack: Annotated[int | None, "work-items per thread"]


class OutcomeColumns(TypedDict, total=False):
    status: Annotated[
        str, "`ok`, `wrong`, `unverified`, `compiled`, `unsupported`, `compile_error`, `crashed`, `timeout`"
    ]
    message: Annotated[str | None, "the cause of any status but `ok` and `compiled`"]
    transient: Annotated[
        bool | None, "the environment caused the failure, so the next run retries the variant"
    ]
    time_s: Annotated[float | None, "median time of the kernel's launches", "s"]
    time_low_s: Annotated[float | None, "lower end of the median's 95% interval", "s"]
    time_high_s: Annotated[float | None, "upper end of the median's 95% interval", "s"]
    samples_s: Annotated[list[float] | None, "the raw samples, after warm-up", "s"]
    cache: Annotated[str | None, "`hot` or `cold`"]
    timer: Annotated[str | None, "the clock that was read"]
    indicative: Annotated[
        bool | None, "false where the time does not predict a GPU's: 16-bit on a CPU, or emulated"
    ]
    rel_error: Annotated[float | None, "norm(out - ref) / norm(ref), worst over outputs", "1"]
    update_error: Annotated[
        float | None, "`rel_error` of the change, where an output is an input plus a change", "1"
    ]
    mismatch_fraction: Annotated[float | None, "fraction of the indices, labels or counts that differ", "1"]
    repeat_error: Annotated[float | None, "error between two runs of the original", "1"]
    checked_error: Annotated[
        float | None, "the largest error that the check counts; `tolerance` bounds it", "1"
    ]
    max_abs_error: Annotated[float | None, "largest error of one element"]
    max_ulp: Annotated[float | None, "largest error in units of the output type's last place", "ulp"]
    ulp_histogram: Annotated[list[int] | None, "elements by error: bin 0 is under 1 ulp, bin k under 2^k"]
    tolerance: Annotated[float | None, "the largest `checked_error` that is `ok`", "1"]
    reference: Annotated[str | None, "what the outputs were checked against"]
    dependencies: Annotated[
        dict[str, str] | None,
        "path to SHA-256, for each file that the reference or `verify` read at run time",
    ]
    input_hash: Annotated[str | None, "hash of the inputs as the device held them"]
    output_hash: Annotated[str | None, "hash of the outputs"]
    reference_fingerprint: Annotated[str | None, "sizes, hashes and sums of the reference outputs, as JSON"]
    output_files: Annotated[
        list[str] | None, "with `save_outputs`, the `.npy` files within the results directory"
    ]


class CodeColumns(TypedDict, total=False):
    storage: Annotated[str | None, "the narrowest floating type among the kernel's parameters"]
    arithmetic: Annotated[str | None, "the floating type that the variant is meant to compute in"]
    emulated: Annotated[bool | None, "the conversion emulates its 16-bit arithmetic"]
    narrowed_fraction: Annotated[float | None, "fraction of the floating operations that were narrowed", "1"]
    plan: Annotated[list[str] | None, "the values that the conversion kept wide, with reasons, and its notes"]
    value_types: Annotated[
        list[str] | None,
        "each value's `name`, `type`, `reason`, `file`, `line` and `source_line` in `source_file`, as JSON",
    ]
    generated_lines: Annotated[
        list[int] | None, "first and last line of each range of `source_file` that kernelsweep generated"
    ]
    launch: Annotated[str | None, "global and local size of the first launch"]
    source_file: Annotated[str | None, "the source as compiled, within the results directory"]
    listing_file: Annotated[str | None, "the machine code, within the results directory"]
    ptx_file: Annotated[str | None, "the PTX behind the machine code, within the results directory"]
    isa: Annotated[str | None, "the instruction set of the listing"]
    code_hash: Annotated[str | None, "hash of the normalised machine code"]
    registers: Annotated[int | None, "registers per thread"]
    spill_bytes: Annotated[int | None, "bytes per thread spilled to memory", "B"]
    instructions: Annotated[dict[str, int] | None, "opcode to count"]
    ptx_instructions: Annotated[dict[str, int] | None, "PTX opcode to count"]


class ContextColumns(TypedDict, total=False):
    flops: Annotated[float | None, "operations of one run, from `work`", "flop"]
    bytes: Annotated[float | None, "bytes that one run moves", "B"]
    footprint_bytes: Annotated[int | None, "the buffers' sizes", "B"]
    launches: Annotated[int | None, "launches in one run"]
    peak_flops: Annotated[
        float | None, "the device's measured rate in `arithmetic`, paired if 16-bit", "flop/s"
    ]
    peak_bandwidth: Annotated[float | None, "the device's measured memory bandwidth", "B/s"]
    peak_cache_bandwidth: Annotated[float | None, "its measured bandwidth on data that fits its cache", "B/s"]
    empty_launch_s: Annotated[float | None, "its measured time for a kernel that does nothing", "s"]
    cache_bytes: Annotated[int | None, "size of its last-level cache", "B"]
    clock_mhz: Annotated[float | None, "its clock just after the timing, where it can be read", "MHz"]
    max_clock_mhz: Annotated[float | None, "its highest clock", "MHz"]
    device_kind: Annotated[str | None, "`gpu`, `cpu` or `target`"]
    device_uuid: Annotated[str | None, "the physical device"]
    arch: Annotated[str | None, "its architecture, where known"]
    driver: Annotated[str | None, "the driver's version"]
    compiler: Annotated[str | None, "the compiler's version"]
    measured_at: Annotated[float | None, "Unix time of the measurement", "s"]
    run_id: Annotated[str | None, "equal for the rows that one process measured"]


class DerivedColumns(TypedDict, total=False):
    """These depend on the baseline's row, so they are null in `variants/<id>.parquet`."""

    baseline_id: Annotated[str | None, "the variant that `speedup` is relative to"]
    baseline: Annotated[str | None, "its precision, flags and defines"]
    baseline_time_s: Annotated[float | None, "its time", "s"]
    baseline_source_file: Annotated[str | None, "its source"]
    baseline_listing_file: Annotated[str | None, "its machine code"]
    speedup: Annotated[float | None, "the baseline's time over this one; null unless both are `ok`", "1"]
    speedup_low: Annotated[float | None, "lower end of its interval", "1"]
    speedup_high: Annotated[float | None, "upper end of its interval", "1"]
    verdict: Annotated[str | None, "`faster`, `slower`, `same` or `unclear`"]
    confirmed: Annotated[bool | None, "`speedup` and `verdict` come from timing the two interleaved"]
    drift: Annotated[
        float | None, "the factor that widens the interval of a speed-up that is not confirmed", "1"
    ]
    paired_baseline_id: Annotated[str | None, "the fastest baseline that it was timed interleaved with"]
    paired_speedup: Annotated[
        float | None, "its confirmed speed-up over that one, which recommendations use", "1"
    ]
    paired_speedup_low: Annotated[float | None, "lower end of its interval", "1"]
    paired_speedup_high: Annotated[float | None, "upper end of its interval", "1"]
    pairing_error: Annotated[str | None, "why an interleaved timing failed"]
    problem: Annotated[
        str | None, "equal for variants that do the same work, so that one can replace another"
    ]
    differs_from: Annotated[
        str | None, "the primary problem's defines, where this row's outputs differ from theirs"
    ]
    output_difference: Annotated[
        float | None, "estimated relative difference from those; null if sizes differ", "1"
    ]
    findings: Annotated[list[str] | None, "codes of the findings"]
    evidence: Annotated[list[str] | None, "the evidence for each finding"]


class Row(VariantColumns, OutcomeColumns, CodeColumns, ContextColumns, DerivedColumns, total=False):
    """One variant's results. It also has a key for each param and define, which `get_axis_value` reads."""


AxisValue = int | float | str


def create_null_columns(names: Iterable[str]) -> Row:
    return cast(Row, dict.fromkeys(names))


_NULL_ROW = create_null_columns(Row.__annotations__)


def complete_row(columns: Mapping[str, object]) -> Row:
    """Return a copy of `columns` with None for each fixed column that it lacks."""
    return _NULL_ROW | cast(Row, columns)


def require_value[T](value: T | None) -> T:
    """Return the value of a nullable column that the caller knows to be set."""
    assert value is not None
    return value


def get_measured_time(row: Row) -> float:
    """Return the `time_s` of a row that was timed."""
    time_s = row["time_s"]
    assert time_s is not None
    return time_s


def get_axis_column_name(name: str) -> str:
    """Return the column of the param or define `name`, with `_` appended if a fixed column has that name."""
    return f"{name}_" if name in _NULL_ROW else name


def get_axis_value(row: Row, column: str) -> AxisValue | None:
    """Return the value of a param or define, or None if the row's kernel does not have it."""
    return cast("AxisValue | None", row.get(column))


def get_axis_columns(row: Row) -> list[str]:
    return row["params"] + row["defines"]


def list_axis_columns(rows: Iterable[Row]) -> list[str]:
    """Return the columns of the params and defines of `rows`, in order of first appearance."""
    return list(dict.fromkeys(name for row in rows for name in get_axis_columns(row)))

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.analysis.findings import diagnose_row
from kernelsweep.core.row import complete_row

# A millisecond on a device of 1 TB/s (4 from its 50 MB cache) and 10 Tflop/s, far from every limit.
ROW = {
    "time_s": 1e-3,
    "time_low_s": 0.99e-3,
    "time_high_s": 1.01e-3,
    "bytes": 1e7,
    "flops": 1e8,
    "footprint_bytes": 10**9,
    "cache": "hot",
    "cache_bytes": 5 * 10**7,
    "peak_bandwidth": 1e12,
    "peak_cache_bandwidth": 4e12,
    "peak_flops": 1e13,
    "arithmetic": "float32",
    "empty_launch_s": 2e-6,
    "launches": 1,
    "clock_mhz": 1900,
    "max_clock_mhz": 2000,
}
SMALL = {"footprint_bytes": 10**7}


@pytest.mark.parametrize(
    ("change", "expected", "evidence"),
    [
        ({}, None, ""),
        ({"bytes": 8e8}, "memory-bound", "800 GB/s is 80% of the measured memory bandwidth, 1 TB/s"),
        ({"flops": 9e9, "bytes": 5e8}, "compute-bound", "9 Tflop/s is 90% of the measured float32 peak"),
        ({"bytes": 8e8} | SMALL, None, ""),
        ({"bytes": 8e8, "cache": "cold"} | SMALL, "memory-bound", "memory bandwidth"),
        ({"bytes": 3e9} | SMALL, "memory-bound", "75% of the measured cache bandwidth"),
        ({"bytes": 3e9}, "above-peak", "300%"),
        ({"flops": 1e11}, "above-peak", "1000%"),
        ({"flops": 1.05e10}, "compute-bound", "105%"),
        ({"flops": 1e11, "indicative": False}, None, ""),
        ({"launches": 400, "bytes": 8e8}, "launch-bound", "800 µs"),
        ({"clock_mhz": 1180}, "throttled", "59%"),
        ({"clock_mhz": None}, None, ""),
        ({"time_low_s": 0.8e-3, "time_high_s": 1.15e-3}, "noisy", "35%"),
        ({"time_s": None, "flops": 1e11}, None, ""),
    ],
)
def test_timing_findings_and_their_evidence(change, expected, evidence):
    findings = diagnose_row(complete_row(ROW | change), None)
    assert list(findings) == ([expected] if expected else [])
    assert evidence in findings.get(expected, "")


def test_scalar_half_code_is_compared_with_half_of_the_paired_peak():
    row = ROW | {"flops": 3.5e9, "arithmetic": "float16", "isa": "amdgcn"}
    single, paired = (
        diagnose_row(complete_row(row | {"instructions": {name: 8}}), None)
        for name in ("v_fma_f16", "v_pk_fma_f16")
    )
    assert "70% of the measured float16 peak without pairing" in single["compute-bound"]
    assert paired == {}


@given(st.sets(st.sampled_from(sorted(ROW))), st.floats(1e6, 1e10), st.floats(1e7, 1e11), st.integers(1, 999))
def test_at_most_one_bound_finding_with_any_missing_columns(unknown, byte_count, flops, launches):
    row = ROW | {"bytes": byte_count, "flops": flops, "launches": launches} | dict.fromkeys(unknown)
    assert len([name for name in diagnose_row(complete_row(row), None) if name.endswith("-bound")]) <= 1

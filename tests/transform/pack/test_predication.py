"""Control flow, helpers and cooperation, each against the kernel as written."""

import numpy as np
import pytest

from kernelsweep.core.device import DeviceCapabilities

pytestmark = pytest.mark.slow

HEAD = "KERNEL f(int n, GLOBAL const float *x, GLOBAL float *y)"
BODIES = {
    "a loop that lanes leave one by one": """
        int i = X; if (i >= n) return;
        float v = x[i]; int turns;
        for (turns = 0; turns < 6; turns++) { if (v > 5.0f) break; if (v < -5.0f) return; v += 2.0f; }
        y[i] = v + turns;""",
    "parameters that change": """
        int i = X; x += i; y += i; n -= i;
        if (n > 0) *y = n > 1 ? x[1] : *x;""",
    "a row and a column from one index": """
        int i = X, row = i / 8, column = i % 8;
        if (i < n) y[i] = x[row] + x[column] + x[row * 8 + (column & 3)];""",
    "an unsigned index that wraps around in the first lane": """
        unsigned before = X - 1; GLOBAL const float *p = x + before;
        if (before < n - 1) y[before + 1] = *p + x[before];""",
    "a window that slides along the row": """
        int i = X; float most = -9.0f;
        for (int d = -2; d <= 2; d++) if (i + d >= 0 && i + d < n) most = fmax(most, x[i + d]);
        if (i < n) y[i] = most;""",
    "indices that are clamped and wrapped": """
        int i = X; float most = -9.0f;
        if (i >= n) return;
        for (int d = -2; d <= 2; d++) {
            int at = i + d;
            if (at < 0) at = 0; else if (at >= n) at = n - 1;
            most = fmax(most, x[at]);
        }
        y[i] = most + x[max(i - 3, 0)] - x[i == n - 1 ? i : i + 1] + x[(i + n - 1) % n];""",
    "a clamped index that was unsigned": """
        int i = X, before = X - 1;
        if (i < n) y[i] = x[8 + max(before, 0)];""",
    "plain copies from a gather and from a shifted row": """
        int i = X;
        if (i < n) y[i] = x[n - 1 - i];
        if (i < n && n > 50) y[i] = x[i + 3];""",
    "a chain on a uniform value": """
        int i = X; float v = x[i % n], by = x[0] > 0.0f ? 1.0f : -1.0f;
        for (int t = 0; t < n % 5; t++) v = fmax(by * v, by);
        if (i < n) y[i] = v;""",
    "lanes that add to one counter": """
        LOCAL int count; int i = X;
        if (LX == 0) count = 0;
        SYNC; if (i < n && x[i] > 0.0f) ADD(&count, 2); SYNC;
        if (i < n) y[i] = count % 64;""",
    "a flag in local memory that few lanes raise": """
        LOCAL int found; int i = X;
        if (LX == 0) found = 0;
        SYNC; if (i == 20) found = 1; SYNC;
        if (i < n) y[i] = x[i] + found;""",
    "a union that a function defines": """
        union { float number; int bits; } v; int i = X;
        if (i < n) { v.number = x[i]; v.bits &= 0x7fffffff; y[i] = v.number; }""",
    "a struct and the names of the packed code's own counters": """
        struct Pair k = {x[0], 1.0f}; int l = X;
        if (l < n) { k.second = x[l]; y[l] = k.first - k.second; }""",
}


@pytest.mark.parametrize("body", BODIES)
def test_packed_kernel_matches_original(
    device, body, build_comparison, build_covering_launch, generate_integers
):
    comparison = build_comparison(
        device, f"struct Pair {{ float first, second; }};\n{HEAD} {{ {BODIES[body]} }}", width=8
    )
    for n, local in ((64, 16), (43, 16), (43, 6)):
        comparison.assert_equivalent(
            device, build_covering_launch(n, local), n=n, x=generate_integers(n + 8), y=np.full(n, 99)
        )


@pytest.mark.parametrize("update", ["by * v + w", "v * -1.0f + 2.0f"])
def test_a_long_chain_of_multiply_adds_behind_a_bounds_check(
    device, update, build_comparison, build_covering_launch, generate_integers
):
    body = f"""int i = X; float by = x[0] > 0.0f ? 1.0f : -1.0f;
        if (i >= n) {{ if (i == n) y[i] = 7.0f; return; }}
        float v = x[i], w = x[i + 1];
        for (int t = 0; t < 71; t++) v = {update};
        y[i] = v - w;"""
    comparison = build_comparison(device, f"{HEAD} {{ {body} }}", width=16)
    for n, local in ((64, 16), (43, 16), (43, 6)):
        comparison.assert_equivalent(
            device, build_covering_launch(n, local), n=n, x=generate_integers(n + 8), y=np.full(n + 1, 99)
        )


def test_array_of_structs_matches_original(
    device, build_comparison, build_covering_launch, generate_integers
):
    text = """struct Pair { float first, second; };
    KERNEL f(int n, GLOBAL const struct Pair *x, GLOBAL struct Pair *y) {
        int i = X;
        if (i < n) { struct Pair p = x[i]; p.first += x[i].second; y[i] = p; }
    }"""
    build_comparison(device, text, width=8).assert_equivalent(
        device, build_covering_launch(43, 16), n=43, x=generate_integers(86), y=np.full(86, 99)
    )


def test_sizes_below_and_near_the_pack_width(device, build_comparison, build_covering_launch):
    comparison = build_comparison(
        device, f"{HEAD} {{ int i = X; if (i < n) y[i] = 2.0f * x[i] + y[i]; }}", width=8
    )
    for n in (1, 3, 8, 9):
        comparison.assert_equivalent(
            device, build_covering_launch(n, 16), n=n, x=np.arange(n) + 1, y=np.ones(n)
        )


def test_a_kernel_without_a_guard_gets_no_extra_work_items(
    device, build_comparison, build_covering_launch, generate_integers
):
    comparison = build_comparison(device, f"{HEAD} {{ y[X] = x[X] + 1.0f; }}", width=8)
    comparison.assert_equivalent(
        device, build_covering_launch(21, 7), n=21, x=generate_integers(21), y=np.zeros(21)
    )


@pytest.mark.parametrize("planned_row", [None, 3, 12])
def test_rows_of_any_length_in_three_dimensions(
    device, planned_row, build_comparison, build_covering_launch, generate_integers
):
    text = """KERNEL f(int k, int l, GLOBAL const float *x, GLOBAL float *y) {
        int column = X, row = Y, i = (Z * l + row) * k + column;
        if (column >= k || row >= l) return;
        if (column > 0 && column < k - 1 && row > 0) y[i] = x[i - 1] + x[i + 1] - x[i - k];
        else if (row == 0) y[i] = x[i];
    }"""

    def build_case(k):
        return build_covering_launch((k, 5, 2), (4, 2, 1)), {
            "k": k,
            "l": 5,
            "x": generate_integers(k * 10),
            "y": np.full(k * 10, 99),
        }

    comparison = build_comparison(device, text, width=8, planned=planned_row and build_case(planned_row))
    for launch, args in map(build_case, (3, 12, 24)):
        comparison.assert_equivalent(device, launch, **args)


def test_bfloat16_on_every_runtime(device, build_comparison, build_covering_launch, generate_integers):
    text = f"{HEAD} {{ int i = X; if (i < n) y[i] = x[i] > 0.0f ? x[i] * x[n - 1 - i] : -x[i]; }}"
    comparison = build_comparison(device, text, precision="bf16-packed")
    comparison.assert_equivalent(
        device, build_covering_launch(37, 16), n=37, x=generate_integers(37), y=np.full(37, 99)
    )


@pytest.mark.parametrize("half", ["operators", "_Float16", "storage"])
def test_devices_without_half_built_ins(
    runtimes, half, comparison_class, build_covering_launch, generate_integers
):
    text = f"{HEAD} {{ int i = X; if (i < n) y[i] = x[i] < 2.0f ? fma(x[i], x[i], y[i]) : fabs(y[i]); }}"
    comparison = comparison_class(text, "opencl", DeviceCapabilities(half))
    comparison.assert_equivalent(
        runtimes[0], build_covering_launch(37, 16), n=37, x=generate_integers(37), y=generate_integers(37)
    )

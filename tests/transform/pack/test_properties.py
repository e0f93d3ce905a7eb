"""Generated kernels produce identical results packed and unpacked, at any size."""

import os
import random

import numpy as np
import pytest

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("KERNELSWEEP_PACK_SEEDS", "0 16").split()))
HALO = 16
HELPERS = """
HELPER float tame(float v) { return fmin(fmax(v, -30.0f), 30.0f); }
HELPER float fold(float v, int c) {
    if (v > 4.0f) return v - 3.0f;
    for (int t = 0; t < 3; t++) { if (c % 4 == t) return -v; v += 1.0f; }
    return v;
}
HELPER void order(float *low, float *high) { if (*low > *high) { float t = *low; *low = *high; *high = t; } }
"""


class KernelGenerator:
    """Generates race-free kernels whose values remain small integers."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows, self.tiled = seed % 3 == 1, seed % 3 == 2
        self.counters = []

    def choose_option(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def generate_small_integer(self):
        return self.choose_option(
            lambda: str(self.random.randint(0, 5)), "(i % 5)", "(j & 3)", "(p[i] & 3)", *self.counters
        )

    def generate_index(self):
        shift = self.random.randint(-9, 9)
        return f"{HALO} + " + self.choose_option(
            "i", "i", f"i + {shift}", "i + n", f"i + row + {shift}", "n - 1 - i", "p[i]", "2 * i", "j",
            lambda: f"i + {self.generate_small_integer()}", "(i + 1) % n", "(i - 1 + n) % n", "i / 8",
            "i % 16", self.generate_small_integer, f"min(max(i + {shift}, 0), n - 1)",
            "(i > 0 ? i - 1 : i)",
        )  # fmt: skip

    def generate_load(self):
        return f"x[{self.generate_index()}]"

    def generate_leaf(self):
        others = (
            f"w[{self.random.randint(0, 2)}]",
            f"{self.random.randint(-4, 4)}.0f",
            f"(float){self.generate_small_integer()}",
        )
        return self.choose_option("u", "v", "a", "y[i]", self.generate_load, self.generate_load, *others)

    def generate_float_expression(self):
        return self.choose_option(
            self.generate_leaf,
            lambda: (
                f"tame({self.generate_leaf()} {self.choose_option('+', '-', '*')} {self.generate_leaf()})"
            ),
            lambda: f"tame({self.generate_leaf()} * {self.generate_leaf()} - {self.generate_leaf()})",
            lambda: f"({self.generate_condition()} ? {self.generate_leaf()} : {self.generate_leaf()})",
            lambda: f"tame(fold({self.generate_leaf()}, {self.generate_small_integer()}))",
            lambda: f"-fabs({self.generate_leaf()})",
        )

    def generate_comparison(self):
        sign = self.choose_option("<", "<=", ">", ">=", "==", "!=")
        return self.choose_option(
            lambda: f"{self.generate_leaf()} {sign} {self.generate_leaf()}",
            lambda: f"i {sign} {self.choose_option('n / 2', 'n - 1', '0', '19')}",
            lambda: (
                f"{'(int)X' if self.rows else 'i'} {sign} {self.choose_option('row - 1', '0', '8', 'row')}"
            ),
            lambda: f"(unsigned)i - 3u {sign} 20u",
            lambda: f"{self.generate_small_integer()} {sign} {self.generate_small_integer()}",
            f"n {sign} 40",
        )

    def generate_condition(self):
        return self.choose_option(
            self.generate_comparison,
            self.generate_comparison,
            lambda: (
                f"({self.generate_comparison()} {self.choose_option('&&', '||')} "
                f"!({self.generate_comparison()}))"
            ),
        )

    def generate_loop(self, depth):
        name = f"c{depth}"
        bound = self.choose_option("3", self.generate_small_integer())
        self.counters.append(name)
        body = self.generate_block(depth + 1, in_loop=True)
        self.counters.pop()
        return self.choose_option(
            f"for (int {name} = 0; {name} < {bound} && {name} < 5; {name}++) {body}",
            f"for (int {name} = 0; {name} < 3; {name}++) {body}",
            f"{{ int {name} = 0; do {body} while (++{name} < ({bound} & 3)); }}",
            f"{{ int {name} = 0; while ({name}++ < ({bound} & 3)) {body} j = {name}; }}",
        )

    def generate_statement(self, depth, in_loop):
        def generate_nested_block():
            return self.generate_block(depth + 1, in_loop)

        simple = [
            lambda: (
                f"{self.choose_option('u', 'v', 'w[0]', 'w[2]', 'y[i]', 'z[i + 3]')} "
                f"= {self.generate_float_expression()};"
            ),
            lambda: f"{self.choose_option('u', 'v', 'y[i]')} = {self.generate_float_expression()};",
            lambda: self.choose_option(
                f"j = {self.generate_small_integer()};",
                "j = i;",
                "ADD(count, 1);",
                "order(&v, &w[1]);",
                "w[i % 3] = u;",
            ),
        ]
        exits = ["break;", "continue;"] * in_loop + ["return;"] * (not self.tiled)
        nested = [
            lambda: f"if ({self.generate_condition()}) {generate_nested_block()}",
            lambda: (
                f"if ({self.generate_condition()}) {generate_nested_block()} else {generate_nested_block()}"
            ),
            lambda: self.generate_loop(depth),
            lambda: (
                f"switch ({self.generate_small_integer()}) {{ case 0: {self.generate_block(3, in_loop)} "
                "case 1: case 3: "
                f"{self.generate_block(depth + 2, in_loop)} break; "
                f"default: {self.generate_block(3, in_loop)} }}"
            ),
        ]
        early_exits = [
            lambda: f"if ({self.generate_condition()}) {{ z[i + 3] = u; {self.choose_option(*exits)} }}"
        ] * bool(exits)
        return self.choose_option(*simple, *early_exits, *nested * (depth < 2))

    def generate_block(self, depth, in_loop=False):
        count = self.random.randint(1, 2) if depth else 3
        return "{\n" + "\n".join(self.generate_statement(depth, in_loop) for _ in range(count)) + "\n}"

    def generate_kernel(self):
        start = "int j = 1; float u = 1.0f, v = -2.0f, w[3] = {2.0f, 3.0f};"
        work = f"{self.generate_block(0)} y[i] = tame(y[i] + u - v + w[0] + w[1] + (float)(j & 7));"
        if self.tiled:
            body = f"""LOCAL float tile[48]; int i = X; {start}
                tile[LX] = i < n ? x[i] : 0.0f; SYNC;
                u = tile[SIZE - 1 - LX]; v = LX > 0 ? tile[LX - 1] : (float)(GROUP & 3); SYNC;
                if (i < n) {{ {work} }}"""
        elif self.rows:
            body = f"if (X >= row || Y >= n / row) return; int i = Y * row + X; {start} {work}"
        elif self.random.random() < 0.4:
            body = f"for (int i = X; i < n; i += ITEMS) {{ {start} {work} }}"
        else:
            body = f"int i = X; if (i >= n) return; {start} {work}"
        return f"""{HELPERS}
KERNEL f(int n, int row, float a, GLOBAL const float *x, GLOBAL const int *p,
         GLOBAL float *y, GLOBAL float *z, GLOBAL int *count)
{{ {body} }}"""


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_kernel_matches_original_at_odd_sizes(
    device, seed, build_comparison, build_covering_launch, generate_integers
):
    if device.name.startswith(("pthread", "cpu-")) and seed not in (1, 2):
        pytest.skip("PoCL compiles again for each local size, so it gets two kernels")

    generator = KernelGenerator(seed)

    def build_case(row, local):
        n = row * (3 if generator.rows else 1)
        args = {
            "n": n,
            "row": row,
            "a": 2,
            "x": generate_integers(2 * n + 3 * HALO),
            "p": generate_integers(n, 0, n),
            "count": [0],
        }
        args |= {"y": generate_integers(n), "z": np.zeros(n + 3)}
        return build_covering_launch((row, 3), (local, 2)) if generator.rows else build_covering_launch(
            n, local
        ), args

    text = generator.generate_kernel()
    # Odd seeds are converted for an odd size; every kernel also runs at sizes it was not converted for.
    planned = build_case(77, 16 if seed % 4 == 1 else 12) if seed % 2 else None
    comparison = build_comparison(device, text, width=(2, 4, 8, 16, 8)[seed // 2 % 5], planned=planned)
    for n, local in ((96, 16), (77, 16), (77, 12), (3, 16), (1, 12)):
        launch, args = build_case(n, local)
        args["y"][0] = 31
        comparison.assert_equivalent(device, launch, **args)

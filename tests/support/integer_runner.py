"""Converts integer kernels, runs them as a real 24-bit multiplier would, and makes random ones."""

import random

import numpy as np

from kernelsweep.core.launch import Launch
from kernelsweep.transform.options import Binding, KernelCall
from kernelsweep.transform.pipeline import convert
from support.conversion_runner import create_request
from support.kernel_runner import run_kernel

LAUNCH = Launch((64,), (16,))
# CPU runtimes multiply all 32 bits in mul24, which would hide a wrong proof.
_PRODUCTS = """
__attribute__((overloadable)) T product(T a, T b) { return mul24(a << 8 >> 8, b << 8 >> 8); }
__attribute__((overloadable)) T product(T a, T b, T c) { return mad24(a << 8 >> 8, b << 8 >> 8, c); }
"""
TRUNCATING = "".join(_PRODUCTS.replace("T", name) for name in ("int", "uint", "int4", "uint4")) + "".join(
    f"#undef {name}\n#define {name} product\n" for name in ("mul24", "mad24")
)


def create_call(entry="k", launch=LAUNCH, **bounds):
    """A number is a scalar, a pair is a buffer's range, and None is a write-only output."""
    bindings = {
        name: Binding(name, (value, value) if isinstance(value, int) else value, output=value is None)
        for name, value in bounds.items()
    }
    return KernelCall(entry, launch, bindings)


def create_integer_request(text, precision, *calls, **options):
    return create_request(
        text, precision, "cuda" if "__global__" in text else "opencl", calls=calls, **options
    )


def convert_integers(text, precision, *calls, **options):
    return convert(create_integer_request(text, precision, *calls, **options))


def get_converted_source(conversion):
    """Return the converted source without its generated header comment."""
    (text,) = conversion.sources.files.values()
    return text.decode().split("\n */\n\n", 1)[-1]


def run_integer_kernel(device, conversion, values, entry="k", launch=LAUNCH, options=()):
    """Every buffer after a run on `values`, each stored in the type that the conversion gave it."""
    args = {}
    for parameter in conversion.signatures[entry].parameters:
        scalar = np.dtype(parameter.layout.fields[0].scalar)
        args[parameter.name] = np.array(values[parameter.name]).astype(scalar)[()]
    text = TRUNCATING * (device.kind == "cpu") + conversion.text
    run_kernel(device, text, entry, launch, list(args.values()), options)
    return {name: value.tolist() for name, value in args.items() if value.ndim}


_NUMBERS = [
    0,
    1,
    2,
    3,
    5,
    7,
    31,
    100,
    255,
    4095,
    32767,
    32768,
    65535,
    65536,
    2**23 - 1,
    2**23,
    2**24 - 1,
    2**24,
]
_TYPES = ["int", "int", "int", "uint", "uint", "short", "uchar", "long"]
_OPERATORS = ["+", "+", "-", "*", "*", "*", "&", "&", "|", "^"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]


class RandomIntegerKernel:
    """A kernel in which no work-item touches another's memory, and every loop ends."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        self.bounds = {
            name: tuple(sorted((pick([0, 0, 1, -self.pick_number()]), self.pick_number()))) for name in "ab"
        }
        self.n = pick([1, 3, 9, 100, 5000])
        self._helper, self._counters = False, []
        self._variables, self._lvalues = ["x", "y"], ["p[0]", "*p"]
        helper = (
            f"{pick(_TYPES)} f({pick(_TYPES)} x, {pick(_TYPES)} y, __global int *p, __global int *bad) {{\n"
            f"{self.generate_block(1, 2)} return {self.generate_expression(2)}; }}\n"
        )
        self._helper, self._variables, self._lvalues = True, ["g", "n"], ["a[g]", "b[g]", "t[l]", "*q"]
        declarations = ""
        for name in "xyz":
            declarations += f"{pick(_TYPES)} {name} = {self.generate_expression(1)};\n"
            self._variables.append(name)
        self._variables, self._counters = ["x", "y", "z"], ["g", "n", "l"]
        self.text = f"""{helper}
            __kernel void k(__global int *a, __global int *b, __global {pick(["int", "uint"])} *out,
                                      __global long *sum, __global int *bad, int n) {{
                __local {pick(["int", "uint"])} t[16];
                int g = get_global_id(0), l = get_local_id(0);
                __global int *q = {pick(["a", "b"])} + g;
                t[l] = {self.pick_number()};
                {declarations} {self.generate_block(2, 4)}
                out[g] = {self.generate_expression(1)};
                sum[g] = x * 3 + y * 5 + z * 7 + t[l];
            }}"""

    def call(self):
        return create_call(out=None, sum=None, bad=None, n=self.n, **self.bounds)

    def values(self):
        """Half of the inputs are at the ends of their ranges."""
        inputs = {
            name: [
                self.random.choice([*bounds, *(self.random.randint(*bounds) for _ in "ab")])
                for _ in range(64)
            ]
            for name, bounds in self.bounds.items()
        }
        return {**inputs, "out": [0] * 64, "sum": [0] * 64, "bad": [0], "n": self.n}

    def pick_number(self):
        return self.random.choice(_NUMBERS[: self.random.choice([8, 10, 14, len(_NUMBERS)])])

    def generate_expression(self, depth):
        pick = self.random.choice
        if depth == 0:
            literal = pick([f"{self.pick_number()}", f"{self.pick_number()}u", f"(-{self.pick_number()})"])
            return pick([literal, pick(self._lvalues), *2 * [pick(self._variables + self._counters)]])
        a, b = self.generate_expression(depth - 1), self.generate_expression(self.random.randrange(depth))
        return pick(
            [
                *(f"({a} {pick(_OPERATORS)} {b})" for _ in range(5)),
                f"({a} * {b} + {self.generate_expression(0)})",
                f"({a} & {self.pick_number()})",
                f"({a} {pick('/%')} {pick([f'(({b} & 255) + 1)', '3', '-7', '1000u'])})",
                f"({a} {pick(['<<', '>>', '>>'])} {pick(['1', '8', '16', f'({b} & 15)', b])})",
                f"({pick(['-', '~', '!', *(f'({type_name})' for type_name in _TYPES)])} {a})",
                f"({self.generate_condition(depth - 1)} ? {a} : {b})",
                f"{pick(['min', 'max', 'abs_diff'])}((int){a}, (int){b})",
                f"clamp((int){a}, -{self.pick_number()}, {self.pick_number()})",
            ]
        )

    def generate_condition(self, depth):
        pick = self.random.choice
        left = pick(["{}", "{}", "(uint){}", f"{{}} {pick('+-')} {self.pick_number()}"]).format(
            pick(self._variables)
        )
        test = f"{left} {pick(_COMPARISONS)} {self.generate_expression(0)}"
        if depth == 0:
            return pick([test, test, test, pick(self._variables)])
        return pick(
            [test, f"!({test})", f"({test} {pick(['&&', '||'])} {self.generate_condition(depth - 1)})"]
        )

    def generate_block(self, depth, length, in_loop=False):
        return "\n".join(
            self.generate_statement(depth, in_loop) for _ in range(self.random.randint(1, length))
        )

    def generate_statement(self, depth, in_loop):
        pick = self.random.choice
        variable = pick(self._variables)
        kind = pick(
            [
                "set",
                "add",
                "store",
                "use",
                *("if", "loop", "loop", "switch") * (depth > 0),
                *["jump"] * in_loop,
            ]
        )
        if kind == "if":
            then, otherwise = (self.generate_block(depth - 1, 2, in_loop) for _ in range(2))
            return f"if ({self.generate_condition(1)}) {{ {then} }} {pick(['', f'else {{ {otherwise} }}'])}"
        if kind == "switch":
            labels = ["case 0:", "case 1: case 2:", pick(["default:", "case 3:"])]
            cases = (
                f"{label} {self.generate_block(depth - 1, 1, in_loop)} {pick(['', 'break;'])}"
                for label in labels
            )
            return f"switch ({variable} & 3) {{ {' '.join(cases)} }}"
        if kind == "loop":
            return self.generate_loop(depth)
        if kind == "use" and self._helper and pick([True, False]):
            pointer = pick(["q", "a + g", "&b[g]"])
            first, operand = self.generate_expression(1), self.generate_expression(0)
            return f"{variable} = f({first}, {operand}, {pointer}, bad);"
        return {
            "set": f"{variable} {pick(['=', '=', '=', '*=', '&=', '>>=', '^='])} "
            f"{self.generate_expression(2)};",
            "add": pick(
                [
                    f"{variable} {pick(['+=', '-=', f'= {variable} +'])} {self.generate_expression(1)};",
                    f"{variable}++;",
                ]
            ),
            "store": f"{pick(self._lvalues)} {pick(['=', '=', '=', '&=', '|=', '+='])} "
            f"{self.generate_expression(1)} & {self.pick_number()};",
            "use": f"{variable} ^= ({pick(self._variables)} * {pick(self._variables + self._counters)}) & 1;",
            "jump": f"if ({self.generate_condition(0)}) {pick(['break', 'continue'])};",
        }[kind]

    def generate_loop(self, depth):
        pick = self.random.choice
        i, limit = f"i{depth}", pick(["3", "4", "9", f"(int)({self.generate_expression(0)} & 7)"])
        self._counters.append(i)
        body = self.generate_block(depth - 1, 3, in_loop=True)
        self._counters.pop()
        return pick(
            [
                f"for (int {i} = {pick([0, -2])}; {i} {pick(['<', '<='])} {limit}; "
                f"{i} += {pick([1, 2])}) {{ {body} }}",
                f"for (int {i} = {limit}; {i} >= 0; {i}--) {{ {body} }}",
                f"for (uint {i} = 16; {i}; {i} >>= 1) {{ {body} }}",
                f"{{ int {i} = 0; while ({i} < {limit}) {{ {i}++; {body} }} }}",
                f"{{ int {i} = 0; do {{ {body} }} while (++{i} < {limit}); }}",
            ]
        )

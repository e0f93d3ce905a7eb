"""The macros and functions that packed code uses in every language, and the prelude that defines them."""

import re

from kernelsweep.transform.codegen.dialects import Dialect

RESERVED_NAMES = ("k", "l", "kp_size", "kp_item", "kp_one", "kp_offset")
"""The variables that the macros and the packed kernel's prologue declare."""
_HELPER_NAME = re.compile(r"(?:kp|KP)_\w+")
_WORD_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "uint2", 16: "uint4"}


def build_packing_prelude(dialect: Dialect, code: str, width: int) -> str:
    """Return the definitions that `code`, packed `width` wide, references directly or transitively."""
    definitions = {
        "KP_WIDTH": f"#define KP_WIDTH {width} /* The code is written for this value. */",
        **_define_common_macros(dialect),
        **dialect.define_packing_helpers(),
        **_define_mask_tests(width),
    }
    used, required = set(_HELPER_NAME.findall(code)), []
    for name, text in reversed(definitions.items()):
        if name in used:
            required.append(text)
            used.update(_HELPER_NAME.findall(text))
    if "KP_LOAD" in used or "KP_STORE" in used:
        sizes = (size for size in _WORD_TYPES if f", {size});" in code)
        required.append("\n".join(dialect.define_word_type(size, _WORD_TYPES[size]) for size in sizes))
    title = f"/* Packed by kernelsweep: each thread does the work of {width} neighbouring work-items. */"
    header = [dialect.pair_header] if dialect.scalar else []
    return "\n".join([title, *header, *reversed(required)]) + "\n"


def _define_common_macros(dialect: Dialect) -> dict[str, str]:
    cuda = dialect.is_cuda
    space, spaces = ("", "") if cuda else ("space ", "space, ")
    word = "(*(%s kp_word##bytes *)((%s char *)(%s) + (at)))"
    lanes, memory = (word.replace("%s ", "") % "lanes"), word.replace("%s ", space) % "address"
    load = "kp_whole" * cuda + memory
    return {
        "KP_EACH_LANE": '#define KP_EACH_LANE _Pragma("unroll") for (int l = 0; l < KP_WIDTH; ++l)',
        "KP_EACH_PAIR": '#define KP_EACH_PAIR _Pragma("unroll") for (int k = 0; k < KP_WIDTH / 2; ++k)',
        "KP_LANE": "#define KP_LANE(pairs, l) ((l) & 1 ? pairs[(l) / 2].y : pairs[(l) / 2].x)",
        "KP_SET_LANE": "#define KP_SET_LANE(pairs, l, value) "
        "do { if ((l) & 1) pairs[(l) / 2].y = value; else pairs[(l) / 2].x = value; } while (0)",
        "kp_mask": "typedef unsigned int kp_mask; /* 16 bits for each lane of a pair */",
        "KP_MASK": "#define KP_MASK(even, odd) (((even) ? 0xffffu : 0u) | ((odd) ? 0xffff0000u : 0u))",
        "KP_EACH_ON": "#define KP_EACH_ON(on) KP_EACH_LANE if (on[l / 2] & (l & 1 ? 0x10000u : 1u))",
        "KP_ALIGNED": "#define KP_ALIGNED __attribute__((aligned(16)))",
        "KP_LOAD": f"#define KP_LOAD(lanes, {spaces}address, at, bytes) \\\n    {lanes} = {load}",
        "KP_STORE": f"#define KP_STORE(lanes, {spaces}address, at, bytes) \\\n    {memory} = {lanes}",
    }


def _define_mask_tests(width: int) -> dict[str, str]:
    words = [f"on[{k}]" for k in range(width // 2)]
    parts = " | ".join(f"KP_PART(on, {k}, from, to)" for k in range(width // 2))
    return {
        "KP_ANY": f"#define KP_ANY(on) (({' | '.join(words)}) != 0u)",
        "KP_ALL": f"#define KP_ALL(on) (({' & '.join(words)}) == ~0u)",
        "KP_PART": "#define KP_PART(on, k, from, to) "
        "(on[k] & KP_MASK(from <= 2 * k && 2 * k < to, from <= 2 * k + 1 && 2 * k < to - 1))",
        "KP_SOME": f"#define KP_SOME(on, from, to) (({parts}) != 0u)",
    }


def define_blend(dialect: Dialect) -> dict[str, str]:
    pair, body = dialect.pair, "return kp_from_bits((kp_bits(a) & on) | (kp_bits(b) & ~on));"
    return dialect.define_helper(f"{pair} kp_blend(kp_mask on, {pair} a, {pair} b)", body)


def define_register_hints(dialect: Dialect, broadcast: str) -> dict[str, str]:
    """Define two copies that NVIDIA's assembler does not eliminate. `broadcast` makes a pair of `a`.

    `kp_spread` broadcasts a scalar into a register of its own. A simpler broadcast is folded into its users,
    which on Hopper then run on only one of the two units for paired arithmetic. `kp_apart` copies a pair, so
    that a wide load or store does not determine its register, and therefore its bank.
    """
    pair, scalar, asm = dialect.pair, dialect.get_type_name(dialect.scalar), dialect.asm_keyword
    instructions = {
        f"kp_spread({scalar} a)": '"mul.lo.u32 %0, %1, 0x10001;" : "=r"(r) : '
        f'"r"(kp_bits({broadcast}) & 0xffffu)',
        f"kp_apart({pair} a)": '"prmt.b32 %0, %1, 0, 0x3210;" : "=r"(r) : "r"(kp_bits(a))',
    }
    helpers: dict[str, str] = {}
    for head, instruction in instructions.items():
        helpers |= dialect.define_helper(
            f"{pair} {head}", f"unsigned r; {asm}({instruction}); return kp_from_bits(r);"
        )
    return helpers

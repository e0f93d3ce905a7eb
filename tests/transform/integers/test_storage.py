"""The int16 pass."""

import pytest

from support.integer_runner import convert_integers, create_call, get_converted_source, run_integer_kernel

DIALECTS = {
    "opencl": {"kernel": "__kernel", "helper": "", "memory": "__global ", "shared": "__local",
               "table": "__constant", "index": "get_global_id(0)", "barrier": "barrier(CLK_LOCAL_MEM_FENCE)"},
    "cuda": {"kernel": "__global__", "helper": "__device__", "memory": "", "shared": "__shared__",
             "table": "__constant__", "index": "blockIdx.x * blockDim.x + threadIdx.x",
             "barrier": "__syncthreads()"},
}  # fmt: skip
FILTER = """
typedef unsigned int pixel;
{table} int taps[3] = {{1, -2, 1}};
{helper} unsigned at({memory}const pixel *row, int x);
{helper} unsigned at({memory}const pixel *row, int x) {{ return min(row[x & 63], 65535u); }}
{kernel} void k({memory}const pixel *in, {memory}int *edges, {memory}unsigned *wide) {{
    {shared} int tile[16], squares[16];
    int g = {index}, sum = 0;
    tile[g & 15] = at(in, g) >> 4;
    squares[g & 15] = tile[g & 15] * tile[g & 15];
    {barrier};
    for (int i = 0; i < 3; i++) sum += taps[i] * tile[(g + i) & 15];
    edges[g] = sum;
    wide[g] = (in[g] * in[g] >> 1) + (in[g] - 9 > 5) + squares[0];
}}"""
CALL = create_call(**{"in": (0, 65535)}, edges=None, wide=None)


def test_results_are_bit_exact_and_arithmetic_stays_wide(device):
    text = FILTER.format(**DIALECTS[device.language])
    values = {"in": [65535, 0, 65535, 3, 40000, 12, 0, 0] * 8, "edges": [0] * 64, "wide": [0] * 64}
    conversion = convert_integers(text, "int16", CALL)
    assert [parameter.layout.size for parameter in conversion.signatures["k"].parameters] == [2, 2, 4]
    assert run_integer_kernel(device, conversion, values) == run_integer_kernel(
        device, convert_integers(text, "original", CALL), values
    )


@pytest.mark.parametrize("language", DIALECTS)
def test_plan_and_declarations_have_narrowed_types(language):
    conversion = convert_integers(FILTER.format(**DIALECTS[language]), "int16", CALL)
    assert {decision.name: decision.after for decision in conversion.plan} == {
        "taps": "int16", "k.in": "uint16", "k.edges": "int16",
        "k.wide": "uint32", "k.tile": "int16", "k.squares": "int32",
    }  # fmt: skip
    assert "{shared} short tile[16]; {shared} int squares[16];".format(
        **DIALECTS[language]
    ) in get_converted_source(conversion)
    assert get_converted_source(conversion).count("short *row") == 2
    assert ("assumed: the host does not change taps" in conversion.notes) == (language == "cuda")


def get_unchanged_reason(code, **options):
    before, _, body = code.rpartition("@")
    text = f"{before} __kernel void k(__global uint *a, __global uint *any) {{ {body} }}"
    conversion = convert_integers(text, "int16", create_call(a=(0, 100), any=(0, 2**32 - 1)), **options)
    assert get_converted_source(conversion) == text
    return next(decision.reason for decision in conversion.plan if decision.name == "k.a")


@pytest.mark.parametrize(
    ("code", "expected_reason"),
    [
        ("a[0] = 65536;", "it holds 0 to 65536, which needs more than 16 bits"),
        ("a[0] = -1;", "nothing bounds its values"),
        ("a[0] += 1;", "nothing bounds its values"),
        ("if (0) atomic_inc(a);", "it is passed to atomic_inc at kernel.cl:1"),
        ("any[0] = vload4(0, a).x;", "it is passed to vload4"),
        ("any[0] = sizeof(a[0]);", "it has its size taken"),
        ("char bytes[sizeof(*a)];", "it is named in a type"),
        ("any[0] = ((__global uint *)a)[1];", "it is cast"),
        ("any[0] = ((__global uchar *)a)[1];", "it is seen as another type"),
        ("any[0] = a - any;", "nothing bounds its values"),
        ("a[0] /= -1;", "it is the target of /="),
        ("uint first(__global uint *p) { return *p; } @ any[0] = first(a) + first(any);", "nothing bounds"),
        ("typedef __global uint *row; @ row p = a; any[0] = *p;", "k.p gets its type from"),
    ],
)
def test_unchanged_buffer_reports_reason(code, expected_reason):
    assert expected_reason in get_unchanged_reason(code)


def test_keep_pins_a_buffer():
    assert get_unchanged_reason("any[0] = a[0];", keep=("k.a",)) == "`keep` names k.a"


def test_shared_buffer_has_one_type_in_all_steps():
    text = """
        __kernel void make(__global int *mid, int n) { mid[get_global_id(0)] = n * 100; }
        __kernel void use(__global const int *mid, __global long *out) { out[0] = mid[0] - 1; }"""
    for n, sizes in ((300, [2, 2, 2]), (700, [4, 4, 8])):
        signatures = convert_integers(
            text, "int16", create_call("use", mid=None, out=None), create_call("make", mid=None, n=n)
        ).signatures
        buffers = [
            parameter
            for name in ("make", "use")
            for parameter in signatures[name].parameters
            if parameter.kind == "buffer"
        ]
        assert [parameter.layout.size for parameter in buffers] == sizes


def test_narrows_opencl_vector_buffers(cpu):
    text = """__kernel void k(__global const int4 *a, __global int4 *out) {
        int g = get_global_id(0);
        out[g] = a[g] * a[g] >> 16;
        if (g == 1) out[g] = a[g].y;
        if (g == 2) out[g].xy = a[g].zw;
        if (g == 3) out[g].w = max(a[g].x, 4);
    }"""
    launch, values = (
        create_call(a=(-30000, 30000), out=None),
        {"a": [-30000, 5, 29999, 300] * 64, "out": [0] * 256},
    )
    conversion = convert_integers(text, "int16", launch)
    assert [parameter.layout.size for parameter in conversion.signatures["k"].parameters] == [8, 8]
    assert run_integer_kernel(cpu, conversion, values) == run_integer_kernel(
        cpu, convert_integers(text, "original", launch), values
    )


def test_sources_without_launches_narrow_only_shared_arrays():
    text = "__global__ void k(int *a) { __shared__ int t[32]; t[threadIdx.x] = a[0] & 255; a[1] = t[0]; }"
    assert get_converted_source(convert_integers(text, "int16")) == text.replace("int t[", "short t[")

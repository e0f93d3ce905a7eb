from collections import Counter

import pytest

from kernelsweep.core.errors import UnsupportedError, VariantError
from kernelsweep.core.sources import Sources
from kernelsweep.transform.builtins import registry
from kernelsweep.transform.builtins.predefined import COMMON_OPTIONS, OPTIONS
from kernelsweep.transform.builtins.record import UNKNOWN_BUILTIN, Builtin, Effect
from kernelsweep.transform.builtins.registry import BUILTINS, build_declarations, get_builtin
from kernelsweep.transform.frontend import parser
from kernelsweep.transform.frontend.clang import ClangUnit
from support.conversion_runner import convert_text, get_converted_file
from support.languages import translate_source


def clear_caches():
    for function in (
        registry._build_index,
        get_builtin,
        registry._declare_with_dependencies,
        parser._parse_cached,
    ):
        function.cache_clear()


@pytest.fixture(params=["opencl", "cuda"])
def language(request):
    return request.param


@pytest.fixture
def convert_with_record(language, monkeypatch):
    """Return a function that converts a kernel body, which must not parse until `builtin` is registered."""

    def convert(builtin, body, precision):
        text = f"kernel void k(global float *x, global int *n) {{ int i = get_global_id(0); {body} }}"
        text = translate_source(text, language)
        with pytest.raises(VariantError, match=builtin.spellings):
            convert_text(text, precision, language)
        monkeypatch.setitem(BUILTINS, language, [*BUILTINS[language], builtin])
        clear_caches()
        return convert_text(text, precision, language)

    yield convert
    clear_caches()


def list_exact_names(language):
    return [
        name for builtin in BUILTINS[language] for name in builtin.spellings.split() if name.isidentifier()
    ]


def test_new_math_record_is_retyped_by_its_family(convert_with_record):
    builtin = Builtin("vendor_exp", "T(T)", ("float",), float_role="math", family="exp")
    conversion = convert_with_record(builtin, "x[i] = vendor_exp(x[i]);", "fp64")
    assert "x[i] = exp(x[i]);" in get_converted_file(conversion)


def test_new_record_gives_the_range_analysis_its_result_range(convert_with_record):
    builtin = Builtin("vendor_count", "int(int)", result_range=(0, 32))
    conversion = convert_with_record(builtin, "n[i] = vendor_count(n[i]) * vendor_count(i);", "int24")
    assert "mul24(vendor_count(n[i]), vendor_count(i))" in get_converted_file(conversion)


def test_new_barrier_record_is_emitted_once_for_all_lanes(convert_with_record):
    builtin = Builtin("vendor_barrier", "void()", effects=Effect.BARRIER)
    conversion = convert_with_record(builtin, "x[i] *= 2; vendor_barrier(); x[i] += 1;", "fp16-packed")
    calls = {line.strip() for line in conversion.text.splitlines() if "vendor_barrier" in line}
    assert calls == {"vendor_barrier();"}


def test_new_collective_record_prevents_packing(convert_with_record):
    builtin = Builtin("vendor_vote", "int(int)", effects=Effect.COLLECTIVE)
    with pytest.raises(UnsupportedError, match="vendor_vote is a collective"):
        convert_with_record(builtin, "x[i] *= vendor_vote(i);", "fp16-packed")


def test_no_name_is_listed_by_two_records(language):
    assert Counter(list_exact_names(language)).most_common(1)[0][1] == 1


def test_generated_declarations_have_no_errors(language):
    declarations = build_declarations([*list_exact_names(language), "as_half3", "make_float4"], language)
    errors = ClangUnit(declarations, "", OPTIONS[language] + COMMON_OPTIONS).get_errors()
    # clang reports this for nvptx64, yet declares the type.
    assert {message for _, message in errors} <= {"_Float16 is not supported on this target"}


@pytest.mark.parametrize(
    ("name", "family"), [("__expf", "exp"), ("__fdiv_rn", "divide"), ("h2rcp", "recip"), ("fminf", "fmin")]
)
def test_spellings_resolve_to_their_family(name, family):
    assert get_builtin(name, "cuda").family == family


def test_user_function_with_a_builtin_name_has_no_record():
    text = "__device__ float any(float v) { return v; } __global__ void k(float *x) { *x = any(*x); }"
    body = parser.parse(Sources.from_text(text, "cuda"), {}).kernels["k"].body
    assert [node.builtin for node in body.walk() if node.kind == "call"] == [UNKNOWN_BUILTIN]

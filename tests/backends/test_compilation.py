import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.flags import Flags

KERNEL = "%s\n__global__ void k(int *y) { y[0] = %s; }"


def build_with_two_block_sizes(head, value, flags=(), **others):
    (target,) = resolve_devices(["sm_90"])
    text, custom_flags = KERNEL % (head, value), Flags("own", cuda=flags)
    return [
        compilation.build_binary(text, target, ["k"], custom_flags, {"BLOCK": size, **others})
        for size in (64, 128)
    ]


def test_a_define_that_the_code_does_not_use_costs_no_second_compilation():
    first, second = build_with_two_block_sizes(
        "#include <cuda_fp16.h>\n#define JOIN(a, b) a##b", "BLOCKS", BLOCKS=3
    )
    assert first is second


@pytest.mark.parametrize(
    ("head", "value", "flags", "others"),
    [
        ("", "BLOCK", (), {}),
        ("", "TWICE", (), {"TWICE": "(2 * BLOCK)"}),
        ("", "TWICE", ("-DTWICE=2*BLOCK",), {}),
        ("#define JOIN(a, b) a##b", "JOIN(BL, OCK)", (), {}),
        ("#include <own.h>", "OWN", ("-I{}",), {}),
    ],
)
def test_an_indirectly_referenced_define_changes_the_binary(tmp_path, head, value, flags, others):
    (tmp_path / "own.h").write_text("#define OWN BLOCK\n")
    first, second = build_with_two_block_sizes(
        head, value, tuple(flag.format(tmp_path) for flag in flags), **others
    )
    assert first.image != second.image


def test_an_edit_to_a_header_that_a_flag_finds_is_compiled(tmp_path):
    images = set()
    for value in (1, 2):
        (tmp_path / "own.h").write_text(f"#define OWN {value}\n")
        images.add(build_with_two_block_sizes("#include <own.h>", "OWN", (f"-I{tmp_path}",))[0].image)
    assert len(images) == 2

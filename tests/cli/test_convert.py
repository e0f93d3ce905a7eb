import pytest
from typer.testing import CliRunner

from kernelsweep.cli import create_application
from kernelsweep.core.errors import InputError, KernelsweepError
from support.kernel_factory import IN, OUT, write_kernel

FILES = {
    "src/k.cl": """#include "../shared/point.h"
kernel void k(global Point* p, global float* out) {
#ifdef PRECISE
    double sum = 0;
#else
    float sum = 0;
#endif
    for (int i = 0; i < N; i++) sum += p[i].mass;
    *out = sum;
}""",
    "shared/point.h": "typedef struct { float mass; short tag; } Point;\n",
    "t.cu": "template <class T> __global__ void k(T* x) { x[0] *= x[1]; }",
}


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def invoke(line):
        return (
            CliRunner()
            .invoke(create_application(), ["convert", *line.split()], catch_exceptions=False)
            .output
        )

    return invoke


def test_bare_sources(convert, tmp_path):
    output = convert("src/k.cl --to half --out new -DN=9")
    assert "half mass" in (tmp_path / "new/shared/point.h").read_text()
    assert "i < N" in (tmp_path / "new/src/k.cl").read_text()
    for expected in (
        "+typedef struct { half mass;",
        "is an accumulator",
        "k.p: Point takes 4 bytes an element, not 8",
        "k.out: fp32 is now fp16",
        "Ranges were not checked",
    ):
        assert expected in output
    assert all((tmp_path / name).read_text() == text for name, text in FILES.items())


def test_only_unmodified_generated_files_are_overwritten(convert, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    for out in (".", "link"):
        with pytest.raises(InputError, match="is an input"):
            convert(f"src/k.cl --to fp16 --out {out} -DN=9")
    convert("src/k.cl --to fp16 --out new -DN=9")
    convert("src/k.cl --to fp64 --out new -DN=9")
    assert "double mass" in (tmp_path / "new/shared/point.h").read_text()
    with pytest.raises(InputError, match="is an input"):
        convert("new/src/k.cl --to fp32 --out new -DN=9")
    (tmp_path / "new/src/k.cl").write_text("// edited by hand")
    with pytest.raises(InputError, match="not as kernelsweep left it"):
        convert("src/k.cl --to fp16 --out new -DN=9")
    assert "double mass" in (tmp_path / "new/shared/point.h").read_text()


def test_templates_and_packed_launches(convert):
    with pytest.raises(InputError, match="--entry"):
        convert("t.cu --to fp16")
    assert "k.x: fp32 is now bf16" in convert("t.cu --to bf16 --entry k<float>")
    assert "each thread does the work of 4" in convert("src/k.cl --to fp16-packed --pack 4 -DN=9")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.cl --to fp16", "absent.cl"),
        ("t.cu --to fp17", "fp16"),
        ("src/k.cl --to fp16 -DN=1 --keep sun", "sum"),
    ],
)
def test_bad_input(convert, line, message):
    with pytest.raises(InputError, match=message):
        convert(line)


def test_a_source_that_does_not_parse_is_not_written(convert, tmp_path):
    with pytest.raises(KernelsweepError, match="undeclared identifier 'N'"):
        convert("src/k.cl --to original --out new")
    assert not (tmp_path / "new").exists()


def test_a_kernel_directory_is_profiled_and_its_ranges_constrain_the_conversion(convert, tmp_path):
    args = {"x": IN, "y": OUT}
    body = "float t = x[i] * scale * scale; y[i] = t / scale / scale;"
    write_kernel(
        tmp_path / "mine",
        "@float* x, @float* y, float scale",
        body,
        args=args,
        params={"n": 64, "scale": [2, 900]},
    )
    output = convert("mine --to fp16 --out new --device cpu")
    assert output.count(": ok, rel_error") == 2 and "Ranges were not checked" not in output
    assert "float t = " in (tmp_path / "new/k.cl").read_text()


@pytest.mark.slow
def test_a_wrong_result_fails_and_writes_nothing(convert, tmp_path):
    body = "float s = 0; for (int j = 0; j < 9000; j++) s += x[i]; y[i] = s / 9000;"
    write_kernel(tmp_path / "mine", "@float* x, @float* y", body, args={"x": IN, "y": OUT})
    with pytest.raises(KernelsweepError, match="failed its check"):
        convert("mine --to fp16-naive --out new --device cpu")
    assert not (tmp_path / "new").exists()

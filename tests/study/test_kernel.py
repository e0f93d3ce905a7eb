import shutil

import numpy as np
import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.study.loader import load_cases
from support.case_factory import SCALE, YAML, create_case, create_cases, replace_in_yaml, write_kernel_files


def get_comparable_fields(case):
    return case.params, case.defines, case.args, case.steps, case.reference


@pytest.mark.parametrize(
    "yaml_text",
    [
        "\ufeff" + YAML.replace("\n", "\r\n"),
        replace_in_yaml("  ", "\xa0\xa0", "a: 1.5", "a:\xa01.5"),
        replace_in_yaml(
            "source", "Source", "args", "ARGS", "shape", "Shape", "global", "GLOBAL", "output", "Output"
        ),
        replace_in_yaml("n: 8", "n: 8e0", "BLOCK: 4", "BLOCK: 4e0"),
        replace_in_yaml("n: 8", "n: 2**3", "BLOCK: 4", "BLOCK: 2**2", "a: 1.5", "a: 1.5f"),
        replace_in_yaml(
            "n: 8", "n: [8, 8]", "k.cl", "[k.cl]", "shape: n", "shape: [N]", "local: BLOCK", "local: [block]"
        ),
        replace_in_yaml(
            "n: 8", "n: '8'", "true", "yes", "reference: {y: a * x}", "reference: a * x\nkeep:\nwork:"
        ),
        replace_in_yaml("{global: n, local: BLOCK}", "{grid: n / BLOCK, block: BLOCK}"),
    ],
)
def test_equivalent_spellings_give_the_same_case(tmp_path, yaml_text):
    clean, case = create_case(tmp_path), create_case(tmp_path / "un dossier é", yaml_text)
    assert get_comparable_fields(case) == get_comparable_fields(clean)
    assert case.key == clean.key


def test_bytes_that_are_not_utf8_in_comments(tmp_path):
    files = {"k.cl": b"// caf\xe9\n" + SCALE.encode(), "kernel.yaml": b"# caf\xe9\n" + YAML.encode()}
    assert get_comparable_fields(create_case(tmp_path, files=files)) == get_comparable_fields(
        create_case(tmp_path)
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("params", "parms", r":2: parms: unknown key 'parms'; did you mean 'params'\?"),
        ("uniform", "unifrom", r":6: args.x.unifrom: .*did you mean 'uniform'\?"),
        ("defines: {BLOCK: 4}", "defines: {BLOCK: 4}\nDefines: {}", ":4: .*'defines' is repeated"),
        ("args:", "keep: scael.a\nargs:", r":4: keep: .*did you mean 'scale'\?"),
        ("a: 1.5", "a:", ":5: args.a: has no value"),
        ("k.cl", "kk.cl", r":1: source: there is no file 'kk.cl'.*did you mean 'k.cl'\?"),
        ("source: k.cl", "", "source: is required"),
        ("source: k.cl", "source: k.cl\ninclude: inc", ":2: include: there is no directory"),
        ("x: {shape: n", "x: {shape: m", ":6: args.x.shape: unknown name 'm'"),
        ("x: {shape: n", "x: {shape: n / 3", ":6: .*an integer.*with n = 8"),
        ("x: {shape: n", "x: {shape: [n, 2**28]", ":6: args.x.shape: 8 × 268,435,456 elements: the limit"),
        ("[-1, 1]", "[1, -1]", ":6: .*1 is greater than -1"),
        ("[-1, 1]", "[1]", ":6: args.x.uniform: needs at least 2"),
        ("[-1, 1]", "[0, 1], constant: 2", ":6: .*has both uniform and constant"),
        ("uniform: [-1, 1]", "integers: [0, 1]", ":6: .*high exclusive"),
        ("uniform: [-1, 1]", "file: x.npy", ":6: args.x.file: there is no file"),
        ("uniform: [-1, 1]", "file: k.cl", ":6: .*not a .npy file"),
        ("uniform: [-1, 1]", "values: [[1], [2, 3]]", ":6: .*equal length"),
        ("uniform: [-1, 1]", "expr: sine(i)", r":6: .*did you mean 'sin[ch]?'"),
        (", uniform: [-1, 1]", "", ":6: args.x: needs contents"),
        ("output: true", "constant: 0", ":4: args: no argument has `output: true`"),
        ("local: BLOCK", "local: [BLOCK, 2]", ":8: launch.local: has 2 dimension"),
        ("launch: {global: n, local: BLOCK}", "", "launch: is required"),
        ("a * x}", "a * xx}", r":9: reference.y: unknown name 'xx'; did you mean 'x'\?"),
        ("a * x}", "a * y}", ":9: .*no contents before the run"),
        ("{y: a", "{x: a", ":9: .*'x' is not an output"),
        ("a * x}", "ref.py:f}", ":9: .*there is no file 'ref.py'"),
        ("a * x}", "a * x}\ntolerance: {fp17: 1}", r":10: .*did you mean 'fp16'\?"),
        ("n: 8", "n: []", ":2: params.n: needs at least 1"),
        ("n: 8", "n: 2 * m, m: n", ":2: .*depends on itself"),
        ("n: 8", "n: '1,000'", ":2: .*1,000 as 1000"),
        ("n: 8", "n: 'range(1, 10**30)'", ":2: params.n: .*100,000 values"),
        (
            "n: 8",
            "n: 'range(1, 500)', m: 'range(900)'",
            r":2: params.m: n \(499\) × m \(900\) exceeds the limit",
        ),
        ("BLOCK: 4", "BLOCK: 2^2", r":3: .*write 2\*\*2"),
        ("args:", "where: n > 8\nargs:", ":4: where: .*leaves no combination"),
    ],
)
def test_an_error_names_its_file_line_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        create_cases(tmp_path, replace_in_yaml(old, new))
    assert "kernel.yaml:" in str(caught.value)


def test_axes_are_multiplied_derived_and_pruned(tmp_path):
    yaml = (
        replace_in_yaml("{n: 8}", "{n: [m * BLOCK], m: [1, 3]}", "BLOCK: 4", "BLOCK: [2, 4]")
        + "where: n != 6"
    )
    points = {
        (case.params["m"], case.defines["BLOCK"], case.params["n"]) for case in create_cases(tmp_path, yaml)
    }
    assert points == {(1, 2, 2), (1, 4, 4), (3, 4, 12)}


def test_a_c_define_reaches_the_compiler_unchanged(tmp_path):
    defines_text = (
        "BLOCK: 4, T: float, H: 0.5f, F: 2.0, Q: 7/2, E: 1e3, S: BLOCK * 2, N: n + 1, ON: true, M: e"
    )
    defines = create_case(tmp_path, replace_in_yaml("BLOCK: 4", defines_text)).defines
    assert [str(value) for value in defines.values()] == [
        "4",
        "float",
        "0.5f",
        "2.0",
        "7/2",
        "1000.0",
        "8",
        "9",
        "1",
        "e",
    ]


def test_a_buffer_of_2_to_the_28_elements_is_allowed(tmp_path):
    assert create_case(tmp_path, replace_in_yaml("n: 8", "n: 2**28")).args["x"].shape == (2**28,)


def test_an_argument_key_ignores_other_axes(tmp_path):
    cases = create_cases(
        tmp_path, replace_in_yaml("n: 8", "n: [8, 16], unused: [1, 2]", "BLOCK: 4", "BLOCK: [2, 4]")
    )
    assert len({case.key for case in cases}) == 8
    assert len({case.args["x"].key for case in cases}) == 2
    reseeded = create_case(tmp_path, seed=1)
    assert reseeded.args["x"].key != cases[0].args["x"].key
    assert reseeded.args["a"].key == cases[0].args["a"].key


def test_the_key_depends_on_file_contents_but_not_on_paths(tmp_path):
    yaml = replace_in_yaml("uniform: [-1, 1]", "file: x.npy", "a * x}", "ref.py:f}") + "include: ../inc"
    files = {
        "../inc/h.h": "",
        "ref.py": "from lib import g\ndef f(x): return g(x)",
        "lib.py": "def g(x): return x * float(open('gain.txt').read())",
        "gain.txt": "1.5",
    }
    directory = write_kernel_files(tmp_path / "one", yaml, '#include "h.h"\n' + SCALE, files=files)
    np.save(directory / "x.npy", np.ones(8))
    keys = [load_cases(directory)[0].key]
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert load_cases(tmp_path / "two/k")[0].key == keys[0]
    for name in (*files, "k.cl"):
        (directory / name).write_text((directory / name).read_text() + "\n")
        keys.append(load_cases(directory)[0].key)
    np.save(directory / "x.npy", np.zeros(8))
    keys.append(load_cases(directory)[0].key)
    assert len(set(keys)) == len(keys)
    (directory / "kernel.yaml").write_text("# A comment.\n" + yaml)
    assert load_cases(directory)[0].key == keys[-1]


def test_a_tolerance_covers_its_family(tmp_path):
    case = create_case(tmp_path, YAML + "tolerance: {Half: 0.1, fp16-storage: 0.01}\nkeep: scale.a")
    assert case.tolerance == {"fp16": 0.1, "fp16-storage": 0.01, "fp16-packed": 0.1, "fp16-naive": 0.1}
    assert case.keep == ("scale.a",)
    assert create_case(tmp_path, YAML + "tolerance: 1e-3").tolerance["original"] == 1e-3

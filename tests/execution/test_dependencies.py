"""The files that a Python reference depends on are recorded, and an edit to one is detected."""

import os
import py_compile
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from kernelsweep.core.errors import TransientError
from kernelsweep.execution.dependencies import get_dependency_columns, refresh_dependencies
from kernelsweep.execution.reference import call_verify, evaluate_reference
from support.case_factory import FLOAT, create_case, create_cases, replace_in_yaml

HEADER = """\
import glob, importlib, os, subprocess, sys, tempfile
from pathlib import Path
import numpy as np
HERE = Path(__file__).resolve().parent
DATA = HERE / "data"
sys.path.append("../common")
"""
FILES = {"data/gain.txt": "2", "../common/shared.py": "GAIN = 2", "../common/space/inner.py": "GAIN = 2"}


def make_case(directory, expression, statements=""):
    code = f"{HEADER}{statements}\ndef f():\n    return {expression}"
    return create_case(directory, replace_in_yaml("a * x", "ref.py:f"), files={"ref.py": code, **FILES})


def evaluate_gain(case):
    return evaluate_reference(case, "y", FLOAT, case.args["y"].shape, None)[0][0, 0]


def get_names(case):
    return set(get_dependency_columns(case).get("dependencies", ()))


@pytest.mark.parametrize(
    ("expression", "path", "text"),
    [
        ("np.loadtxt(DATA / 'gain.txt')", "data/gain.txt", "3"),
        ("float(open(os.path.join('data', 'gain.txt'), 'r+').read())", "data/gain.txt", "3"),
        ("np.fromfile(f'{DATA}/gain.txt', sep=' ')[0]", "data/gain.txt", "3"),
        ("float(subprocess.check_output(['cat', 'gain.txt'], cwd=DATA))", "data/gain.txt", "3"),
        ("1 + os.path.getsize(f'{DATA}/gain.txt')", "data/gain.txt", "22"),
        ("__import__('shared').GAIN", "../common/shared.py", "GAIN = 3"),
        ("importlib.import_module('space.inner').GAIN", "../common/space/inner.py", "GAIN = 3"),
        ("3 if importlib.util.find_spec('optional') else 2", "../common/optional.py", ""),
        ("1 + len(glob.glob('data/*.txt'))", "data/more.txt", ""),
        ("1 + len(list(DATA.rglob('*.txt')))", "data/sub/more.txt", ""),
        ("1 + len(os.listdir(DATA))", "data/more.txt", ""),
        ("2 + (DATA / 'flag').exists()", "data/flag", ""),
        ("2 + os.path.isdir('da' + 'ta/sub')", "data/sub/file", ""),
    ],
)
def test_an_edit_changes_the_token_and_the_result(tmp_path, expression, path, text):
    case = make_case(tmp_path, expression)
    token = refresh_dependencies(case)
    assert evaluate_gain(case) == 2
    assert refresh_dependencies(case) == token
    (case.directory / path).parent.mkdir(exist_ok=True)
    (case.directory / path).write_text(text)
    assert refresh_dependencies(case) != token
    assert evaluate_gain(case) == 3


def test_a_file_that_an_extension_module_opens_is_recorded(tmp_path):
    case = make_case(tmp_path, "h5py.File(f'{DATA}/gain.h5')['gain'][()]", "import h5py")
    with h5py.File(case.directory / "data/gain.h5", "w") as file:
        file["gain"] = 2.0
    assert evaluate_gain(case) == 2
    assert "data/gain.h5" in get_names(case)


def test_installed_files_and_outputs_are_not_recorded(tmp_path):
    statements = (
        "import colorsys, numpy.polynomial\n"
        "with open('log' + '.txt', 'a') as log: log.write('called')\n"
        "with tempfile.TemporaryDirectory(dir=HERE) as scratch:\n"
        "    np.save(scratch + '/a.npy', 2); gain = np.load(scratch + '/a.npy')"
    )
    state = (os.stat, list(sys.path), list(sys.meta_path), Path.cwd())
    case = make_case(tmp_path, "gain", statements)
    token = refresh_dependencies(case)
    assert evaluate_gain(case) == 2
    assert get_names(case) == set()
    assert refresh_dependencies(case) == token
    assert (os.stat, sys.path, sys.meta_path, Path.cwd()) == state


def test_cached_bytecode_does_not_hide_an_edit(tmp_path):
    case = make_case(tmp_path, "shared.GAIN", "import shared")
    module = tmp_path / "common/shared.py"
    py_compile.compile(str(module), invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    module.write_text("GAIN = 3")
    assert evaluate_gain(case) == 3
    assert "../common/shared.py" in get_names(case)


def test_identical_kernels_in_two_projects_share_nothing(tmp_path):
    first, second = (make_case(tmp_path / name, "shared.GAIN", "import shared") for name in "ab")
    (tmp_path / "b/common/shared.py").write_text("GAIN = 3")
    assert first.key == second.key
    assert refresh_dependencies(first) != refresh_dependencies(second)
    assert (evaluate_gain(first), evaluate_gain(second)) == (2, 3)


def test_a_case_depends_only_on_its_own_files(tmp_path):
    files = {"ref.py": "def f(n): return float(open(f'{n}.txt').read())", "8.txt": "1", "16.txt": "2"}
    cases = create_cases(tmp_path, replace_in_yaml("n: 8", "n: [8, 16]", "a * x", "ref.py:f"), files=files)
    assert [evaluate_gain(case) for case in cases] == [1, 2]
    assert [get_names(case) for case in cases] == [{"8.txt"}, {"16.txt"}]


def test_the_files_of_verify_are_recorded(tmp_path):
    code = f"{HEADER}def check(outputs, references): return np.loadtxt(DATA / 'gain.txt')"
    case = create_case(
        tmp_path, replace_in_yaml() + "verify: check.py:check", files={"check.py": code, **FILES}
    )
    assert call_verify(case, {"y": np.zeros(8)}, {"y": np.zeros(8)}) == 2
    assert get_names(case) == {"data/gain.txt"}


def test_a_rebuilt_shared_library_needs_a_new_worker(tmp_path):
    case = make_case(tmp_path, "2", "import ctypes; ctypes.CDLL(f'{DATA}/library.so')")
    original = next(Path(np.__file__).parent.glob("linalg/lapack_lite*.so"))
    library = case.directory / "data/library.so"
    library.symlink_to(original)
    assert evaluate_gain(case) == 2
    library.unlink()
    library.write_bytes(original.read_bytes() + b"\0")
    with pytest.raises(TransientError, match=r"library\.so was modified"):
        evaluate_gain(case)

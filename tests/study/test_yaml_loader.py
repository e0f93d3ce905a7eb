import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.study.yaml_loader import read_document


def read_yaml(tmp_path, content):
    (tmp_path / "f.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_document(tmp_path / "f.yaml")


def test_is_yaml_1_2(tmp_path):
    data, _ = read_yaml(tmp_path, "{n: 1e6, y: no, on: 0x10, name: 2027-01-02, big: 1_000, t: 1:30}")
    assert data == {"n": 1e6, "y": "no", "on": 16, "name": "2027-01-02", "big": 1000, "t": "1:30"}


def test_anchors_and_merges(tmp_path):
    data, _ = read_yaml(tmp_path, "x: &v {shape: 4, constant: 1}\ny: {<<: *v, shape: 8}")
    assert data["y"] == {"shape": 8, "constant": 1}


def test_a_yaml_path_finds_its_line_case_insensitively(tmp_path):
    _, yaml_path = read_yaml(tmp_path, "\ufeffa: 1\r\nARGS:\r\n  x: 1\r\n  X:\r\n    Shape: 3\r\n")
    assert str(yaml_path / "args" / "X" / "shape").endswith("f.yaml:5: args.X.shape")
    assert str(yaml_path / "args" / "x" / "constant" / 0).endswith("f.yaml:3: args.x.constant")


EXPONENTIAL_ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", ":3: 'a' is repeated; it is first on line 1"),
        ("a:\n\tb: 1", ":2: not valid YAML: a tab"),
        ("a: 1\nb: {y: maximum(a, x)}", ":2: .*in quotes"),
        ("a: 1\nb: {y: x[0]}", ":2: .*in quotes"),
        ("a: [1, 2\nb: 3", ":1: .*close every bracket"),
        ("n: [1,000]", ":1: '000': .*thousands separators"),
        ("x: {shape:4}", "needs a space after the colon"),
        ("a: !!python/object/apply:os.getcwd []", "the tag .* is not supported"),
        ("a: &a [*a]", "alias inside its own anchor"),
        ("a: 1\nb: \x07", ":2: "),
        ("a: 1\n---\nb: 2", ":2: "),
        ("a: 1".encode("utf-16"), "save it as UTF-8"),
        pytest.param(EXPONENTIAL_ALIASES, "at most 200,000 values", id="aliases"),
        pytest.param("a: " + "[" * 40 + "]" * 40, "nested too deeply", id="deep"),
    ],
)
@pytest.mark.slow
def test_invalid_yaml_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path, content)

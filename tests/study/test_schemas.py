import json

import jsonschema
import pytest

from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.study.schemas import MODELS, SCHEMA_DIRECTORY, generate_schema
from kernelsweep.study.yaml_loader import read_document

KERNELS = [*SHIPPED_DIRECTORY.glob("kernels/*/kernel.yaml"), *SHIPPED_DIRECTORY.glob("config/**/kernel.yaml")]
STUDIES = [*SHIPPED_DIRECTORY.glob("config/*.yaml"), *SHIPPED_DIRECTORY.glob("config/studies/*.yaml")]


def load_validator(name):
    return jsonschema.Draft202012Validator(json.loads((SCHEMA_DIRECTORY / name).read_text()))


@pytest.mark.parametrize("name", MODELS)
def test_the_published_schema_matches_the_model(name):
    assert load_validator(name).schema == generate_schema(MODELS[name]), (
        "run python -m kernelsweep.study.schemas"
    )


@pytest.mark.parametrize(("name", "files"), [("kernel.schema.json", KERNELS), ("study.schema.json", STUDIES)])
def test_shipped_files_are_valid_and_a_misspelt_key_is_not(name, files):
    validator = load_validator(name)
    for file in files:
        data, _ = read_document(file)
        validator.validate(data)
        assert not validator.is_valid({**data, "parms": {}})

"""JSON schemas for editors. Run `python -m kernelsweep.study.schemas` to regenerate them from the models."""

import json
from typing import Any

from pydantic import BaseModel

from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.study.kernel_model import KernelModel
from kernelsweep.study.study_model import StudyModel

SCHEMA_DIRECTORY = SHIPPED_DIRECTORY / "workflow" / "schemas"
MODELS: dict[str, type[BaseModel]] = {"kernel.schema.json": KernelModel, "study.schema.json": StudyModel}


def generate_schema(model: type[BaseModel]) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}


if __name__ == "__main__":
    for name, model in MODELS.items():
        (SCHEMA_DIRECTORY / name).write_text(json.dumps(generate_schema(model), indent=2) + "\n")

"""Validators for the file models. They accept shorthand forms, and report errors with their YAML path."""

import re
import shlex
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError

from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.precisions import parse_precision
from kernelsweep.study.yaml_loader import YamlPath


def make_validation_error(cause: str, key: str | None = None) -> PydanticCustomError:
    """Return a validation error, optionally for one `key` of the mapping that is being validated."""
    return PydanticCustomError("fault", "{cause}", {"cause": cause, "key": key})


def describe_value(value: Any) -> str:
    if value is None:
        return "nothing"
    return (
        "a mapping"
        if isinstance(value, Mapping)
        else "a list"
        if isinstance(value, list)
        else repr(value)[:60]
    )


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)
    synonyms: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        """Return the mapping that a shorthand form of `data` denotes."""
        return data

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if data is None:
            raise make_validation_error("has no value")
        data = cls.expand_shorthand(data)
        valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(data, Mapping):
            raise make_validation_error(
                f"expected a mapping with keys among {', '.join(valid_keys)}; found {describe_value(data)}"
            )
        normalized = {}
        for spelling, value in data.items():
            key = str(spelling).strip().lower().replace("-", "_")
            key = cls.synonyms.get(key, key)
            if key not in valid_keys:
                raise make_validation_error(
                    f"unknown key '{spelling}'; {suggest_name(key, valid_keys)}", spelling
                )
            if key in normalized:
                raise make_validation_error(f"'{key}' is repeated", spelling)
            normalized[key] = value
        return {key: value for key, value in normalized.items() if value is not None}


def validate_model[M: BaseModel](model: type[M], data: Any, yaml_path: YamlPath) -> M:
    """Return `data` as a `model`. Raises InputError for the first error, located relative to `yaml_path`."""
    try:
        return model.model_validate(data)
    except ValidationError as errors:
        error = errors.errors()[0]
    key = error.get("ctx", {}).get("key")
    for part in (*error["loc"], *([key] if key else [])):
        yaml_path = yaml_path if part == "[key]" else yaml_path / part
    if error["type"] == "fault":
        raise yaml_path.make_error(error["msg"])
    if error["type"] == "missing":
        raise yaml_path.make_error("is required")
    if error["type"] == "too_short":
        raise yaml_path.make_error(f"needs at least {error['ctx']['min_length']} value(s)")
    cause = error["msg"].replace("Input should be", "expected").replace("a valid dictionary", "a mapping")
    raise yaml_path.make_error(f"{cause}; found {describe_value(error['input'])}")


def to_list(value: Any) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _validate_term(value: Any) -> int | float | str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, int | float | str):
        raise make_validation_error(f"expected a number or an expression; found {describe_value(value)}")
    return value.strip() if isinstance(value, str) else +value


def _validate_text(value: Any) -> str:
    if not isinstance(value, str | int | float | PurePath) or not str(value).strip():
        raise make_validation_error(f"expected text; found {describe_value(value)}")
    if re.search(r"[\0\ufffd]", str(value)):
        raise make_validation_error("contains bytes that are not UTF-8; save the file as UTF-8")
    return str(value).strip()


def _validate_identifier(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", str(value), re.ASCII):
        raise make_validation_error(f"'{value}' is not a name: use letters, digits and _")
    return str(value)


def _validate_precision(value: Any) -> str:
    if isinstance(value, str) and "," in value:
        raise make_validation_error(f"write a list in brackets: [{value}]")
    try:
        return parse_precision(_validate_text(value)).name
    except InputError as error:
        raise make_validation_error(str(error)) from None


_FILE_OPTION = re.compile(
    r"^(?:-Wp,(?:.*,)?|-X\w+=)?(?:-I|@|--?(?:(?:pre-)?include|i(?:macros|quote|dirafter|system|sysroot|with|prefix"
    r"|vfsoverlay)|cxx-isystem|sysroot|embed-dir|config\b|options-file|optf|use-pch))"
)
"""Options that make a compiler read a file that is not hashed."""


def _split_options(options: list[str]) -> list[str]:
    try:
        tokens = [token for option in options for token in shlex.split(option)]
    except ValueError as error:
        raise make_validation_error(f"cannot split the options: {error}") from None
    for token in tokens:
        if _FILE_OPTION.search(token):
            raise make_validation_error(
                f"'{token}' would hide edits to headers; use `include` in kernel.yaml"
            )
    return tokens


def accept_one_or_many(item: Any) -> BeforeValidator:
    return BeforeValidator(to_list, json_schema_input_type=item | list[item])


def declare_input_forms(*forms: Any) -> BeforeValidator:
    """Declare, for the JSON schema only, the `forms` that a model's `expand_shorthand` accepts."""
    union = forms[0]
    for form in forms[1:]:
        union |= form
    return BeforeValidator(lambda value: value, json_schema_input_type=union)


LOWER = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Term = Annotated[int | float | str, PlainValidator(_validate_term, json_schema_input_type=float | bool | str)]
Terms = Annotated[list[Term], accept_one_or_many(Term)]
Text = Annotated[str, PlainValidator(_validate_text, json_schema_input_type=str)]
Texts = Annotated[list[Text], accept_one_or_many(Text)]
Identifier = Annotated[str, PlainValidator(_validate_identifier, json_schema_input_type=str)]
PrecisionName = Annotated[str, PlainValidator(_validate_precision, json_schema_input_type=str)]
Options = Annotated[Texts, AfterValidator(_split_options)]

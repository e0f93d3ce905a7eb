"""The pydantic models of kernel.yaml."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.study.validators import (
    Identifier,
    Model,
    Options,
    PrecisionName,
    Term,
    Terms,
    Text,
    Texts,
    accept_one_or_many,
    declare_input_forms,
    make_validation_error,
    to_list,
)

CONTENT_KINDS = ("uniform", "normal", "integers", "constant", "values", "expr", "file", "fields")
Pair = Annotated[list[Term], Field(min_length=2, max_length=2)]
Sizes = Annotated[list[Term], Field(min_length=1, max_length=3), accept_one_or_many(Term)]
Axes = dict[Identifier, Annotated[list[Term], Field(min_length=1), accept_one_or_many(Term)]]
Tolerance = Annotated[
    dict[PrecisionName, Annotated[float, Field(ge=0)]],
    BeforeValidator(
        lambda value: value if isinstance(value, Mapping) else dict.fromkeys(PRECISIONS, value),
        json_schema_input_type=float | dict[str, float],
    ),
]


class ContentsModel(Model):
    """The numbers in an argument or in a member of a struct."""

    uniform: Pair | None = None
    """[low, high]"""
    normal: Pair | None = None
    """[mean, standard deviation]"""
    integers: Pair | None = None
    """[low, high], with high exclusive."""
    constant: Terms | None = None
    """One number, or one for each component of a vector."""
    values: Annotated[list[Any], BeforeValidator(to_list)] | None = None
    """Every number, as a list or as nested lists."""
    expr: Term | None = None
    """A NumPy expression of the indices i, j, k and of params and defines."""
    file: Text | None = None
    """A .npy file."""
    fields: "dict[Text, Annotated[ContentsModel, declare_input_forms(ContentsModel, Terms)]] | None" = None
    """Contents by member, for a struct."""

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return data if isinstance(data, Mapping) else {"constant": data}

    @property
    def kind(self) -> str | None:
        return next((kind for kind in CONTENT_KINDS if getattr(self, kind) is not None), None)

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        kinds = [kind for kind in CONTENT_KINDS if getattr(self, kind) is not None]
        if len(kinds) > 1:
            raise make_validation_error(f"has both {kinds[0]} and {kinds[1]}; give one", kinds[1])
        return self


class ArgumentModel(ContentsModel):
    """A buffer (with a shape), local memory, or a value."""

    shape: Annotated[list[Term], Field(min_length=1, max_length=8), accept_one_or_many(Term)] | None = None
    """In elements of the parameter's type."""
    output: bool = False
    """Whether the buffer is a result. Any other buffer that the kernel writes is checked too."""
    scratch: bool = False
    """Whether the kernel writes the buffer, but its contents are not checked."""
    local: Term | None = None
    """Elements behind a __local pointer."""

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.local is not None:
            if self.kind or self.shape or self.output or self.scratch:
                raise make_validation_error("local memory has only a count: {local: COUNT}")
        elif self.output and self.scratch:
            raise make_validation_error(
                "an output is checked and a scratch buffer is not; give one of the two", "scratch"
            )
        elif (self.output or self.scratch) and not self.shape and self.kind not in ("values", "file"):
            raise make_validation_error(f"{'an output' if self.output else 'a scratch buffer'} needs a shape")
        elif not (self.kind or self.output or self.scratch):
            raise make_validation_error(
                f"needs contents ({', '.join(CONTENT_KINDS)}), or `output: true` if it is only written"
            )
        return self


class LaunchModel(Model):
    """The size of a launch, in 1 to 3 dimensions."""

    synonyms: ClassVar = {"grid": "groups", "block": "local"}

    global_size: Sizes | None = Field(None, alias="global")
    """Work-items, rounded up to local."""
    groups: Sizes | None = None
    """Work-groups (CUDA's grid), in place of global."""
    local: Sizes | None = None
    """Work-items in a group (CUDA's block)."""
    shared: Term = 0
    """Elements of CUDA's extern __shared__ array."""

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        outer = self.global_size or self.groups
        if not outer or (self.global_size and self.groups):
            raise make_validation_error("needs either global (work-items) or groups")
        if self.groups and not self.local:
            raise make_validation_error("groups needs local")
        if self.local and len(self.local) != len(outer):
            raise make_validation_error(
                f"has {len(self.local)} dimension(s), but the launch has {len(outer)}", "local"
            )
        return self


class StepModel(Model):
    """A launch, or a group of steps. Either can be repeated."""

    entry: Text | None = None
    launch: LaunchModel | None = None
    args: dict[Identifier, Term] = {}
    """For a parameter, the argument or number that it takes in this step."""
    repeat: Term = 1
    index: Identifier | None = None
    """The name of the iteration index, which starts at 0."""
    steps: "Steps | None" = None

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return {"entry": data} if isinstance(data, str) else data


Steps = Annotated[list[StepModel], Field(min_length=1), accept_one_or_many(StepModel | str)]


class WorkModel(Model):
    """The operation and byte counts of one run, for throughput and the roofline."""

    flops: Term | None = None
    bytes: Term | None = None
    """For the unconverted kernel; the default is the buffers' sizes."""


class OptionsModel(Model):
    """Compiler options by language."""

    opencl: Options = []
    cuda: Options = []


class KernelModel(Model):
    """A kernel: its sources, its inputs, its launch and its expected outputs."""

    synonyms: ClassVar = {"sources": "source"}

    source: Annotated[Texts, Field(min_length=1)]
    """.cl files are the OpenCL version, .cu files the CUDA one."""
    include: Texts = []
    """Directories to search for headers."""
    entry: Text | None = None
    """The kernel's name; optional where the source has one."""
    params: Axes = {}
    """Run-time numbers; a list is an axis."""
    defines: Axes = {}
    """-D macros; a list is an axis."""
    options: OptionsModel = Field(default_factory=lambda: OptionsModel())
    """Compiler options that every variant has, before those of its flags."""
    where: Terms = []
    """Conditions that prune the axes."""
    args: dict[Identifier, Annotated[ArgumentModel, declare_input_forms(ArgumentModel, Terms)]]
    """By parameter name."""
    launch: LaunchModel | None = None
    steps: Steps | None = None
    """Several launches that share buffers."""
    reference: Annotated[Any, declare_input_forms(str, dict[str, Term | dict[str, Term]])] = {}
    """By output: a NumPy expression, or file.py:function."""
    verify: Text | None = None
    """file.py:function that takes the outputs and the reference outputs by name, and returns the error."""
    tolerance: Tolerance = {}
    """The largest checked_error that is ok: one number, or one by precision."""
    keep: Texts = []
    """Variables that stay in fp32."""
    work: WorkModel = Field(default_factory=lambda: WorkModel())

    @model_validator(mode="after")
    def _require_output(self) -> Self:
        if not any(argument.output for argument in self.args.values()):
            raise make_validation_error(
                "no argument has `output: true`, so there is nothing to check", "args"
            )
        return self

"""Maps work-items to the lanes of threads, and computes the packed launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod

from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.transform.ir.nodes import (
    INT,
    Expr,
    IRKernel,
    IRVariable,
    has_synchronization,
    make_binary,
    make_cast,
    make_integer,
    make_read,
    rewrite_expressions,
    walk_expressions,
)

MAX_WORK_ITEMS = 2**31 - 2**16
# Enough groups for every compute unit of a large GPU to have several.
MIN_GROUP_COUNT = 1024
_ROW_START = "(int)((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x * KP_WIDTH)"


@dataclass(frozen=True)
class LaneMapping:
    """How a packed launch assigns work-items to threads.

    If `grouped`, each work-group is kept with fewer threads, and the appended argument is the original local
    size. Otherwise work-items are repartitioned into groups of the original thread count, since small groups
    underutilize a GPU, and the appended argument is the original global size.
    """

    width: int
    grouped: bool
    local_size: int | None = None
    """The original local size in the first dimension, where the code has it as a constant."""
    uses_shuffles: bool = False
    """Whether the code relies on which work-items share a warp."""

    def map_launch(self, launch: Launch) -> tuple[Launch, tuple[int, ...]]:
        """Return the packed launch for the original `launch`, and the arguments to append."""
        item_count, *outer_global_sizes = launch.global_size
        if item_count > MAX_WORK_ITEMS:
            raise UnsupportedError(
                f"a packed kernel takes at most {MAX_WORK_ITEMS} work-items in its first dimension"
            )
        if launch.local_size is None and not self.grouped:
            return Launch(
                (_round_up(-(-item_count // self.width), 64), *outer_global_sizes), None, launch.shared_bytes
            ), (item_count,)
        local, *outer_local_sizes = launch.local_size or (
            gcd(item_count, 256),
            *[1] * len(outer_global_sizes),
        )
        if self.local_size not in (None, local):
            raise UnsupportedError(
                f"this kernel was packed for a local size of {self.local_size}, not {local}"
            )
        if self.uses_shuffles and local % self.width and prod(outer_local_sizes) > 1:
            raise UnsupportedError(f"packed shuffles require blockDim.x to be a multiple of {self.width}")
        if self.grouped:
            thread_count = -(-local // self.width)
            return Launch(
                (item_count // local * thread_count, *outer_global_sizes),
                (thread_count, *outer_local_sizes),
                launch.shared_bytes,
            ), (local,)
        thread_count = -(-item_count // self.width)
        while (
            local % 2 == 0
            and local * prod(outer_local_sizes) > 64
            and (
                local >= 2 * thread_count
                or thread_count * prod(outer_global_sizes) < MIN_GROUP_COUNT * local * prod(outer_local_sizes)
            )
        ):
            local //= 2
        return Launch(
            (_round_up(thread_count, local), *outer_global_sizes),
            (local, *outer_local_sizes),
            launch.shared_bytes,
        ), (item_count,)

    def describe_launch(self, entry: str, cuda: bool) -> str:
        group, size = ("block", "blockDim.x") if cuda else ("work-group", "the local size of dimension 0")
        total = "gridDim.x * blockDim.x" if cuda else "the global size of dimension 0"
        start = f"{entry}: each thread does the work of {self.width} neighbouring work-items. "
        if not cuda:
            start += "Leave any global work offset unchanged. "
        if self.grouped:
            return start + (
                f"Launch as many {group}s as before, with {size} divided by {self.width} and rounded up, "
                "and pass its old value as a last int argument, kp_size."
            )
        fixed = (
            f" The work-items are numbered as in {group}s of {self.local_size}." if self.local_size else ""
        )
        return start + (
            f"Divide {total} by {self.width}, rounding up to whole {group}s of any size, "
            f"and pass its old value as a last int argument, kp_size.{fixed}"
        )


def is_cooperative(kernel: IRKernel) -> bool:
    """Return whether work-items communicate through local memory, barriers or shuffles."""
    has_local_parameter = any(
        parameter.type.target and parameter.type.target.element_type.space == "local"
        for parameter in kernel.parameters
    )
    return (
        has_local_parameter
        or has_synchronization(kernel.body)
        or any(source.space == "local" for source in kernel.memory_variables.values())
    )


def fold_global_ids(kernel: IRKernel) -> None:
    """Replace CUDA's idioms for the global index and size with `id` expressions."""
    rewrite_expressions(kernel.body, _fold_global_id)


def choose_lane_mapping(kernel: IRKernel, width: int, launches: Sequence[Launch]) -> LaneMapping:
    """Return a mapping that is valid for `launches` of `kernel`, whose global ids must be folded."""
    if is_cooperative(kernel):
        return LaneMapping(
            width,
            grouped=True,
            uses_shuffles=any(node.op == "shuffle" for node in walk_expressions(kernel.body)),
        )
    if "__cluster_dims__" in kernel.declaration_head:
        # The block count must remain a multiple of the cluster size.
        return LaneMapping(width, grouped=True)
    if not any(
        node.op == "id" and not node.text.startswith("global") for node in walk_expressions(kernel.body)
    ):
        return LaneMapping(width, grouped=False)
    sizes = {launch.local_size[0] if launch.local_size else 0 for launch in launches}
    if len(sizes) == 1 and (size := sizes.pop()) and size % width == 0:
        return LaneMapping(width, grouped=False, local_size=size)
    return LaneMapping(width, grouped=True)


def replace_work_item_ids(
    kernel: IRKernel, mapping: LaneMapping, item: IRVariable, size: IRVariable, offset: IRVariable, cuda: bool
) -> None:
    """Replace each `id` expression in terms of `item` and `size`, which count in a group or in the grid.

    `global_index` counts from zero. OpenCL's `global_id` adds `offset`, the launch's global work offset.
    """
    if mapping.grouped:
        names = ("blockIdx.x", "gridDim.x") if cuda else ("get_group_id(0)", "get_num_groups(0)")
        group, groups = (Expr("const", INT, text=f"(int){name}") for name in names)
        replacements = {
            "local_id": make_read(item),
            "local_size": make_read(size),
            "lane": make_binary(
                "&", make_binary("+", Expr("const", INT, text=_ROW_START), make_read(item)), make_integer(31)
            ),
            "group_id": group,
            "num_groups": groups,
            "global_index": make_binary("+", make_binary("*", group, make_read(size)), make_read(item)),
            "global_size": make_binary("*", groups, make_read(size)),
        }
    else:
        local = make_integer(mapping.local_size or 0)
        replacements = {
            "global_index": make_read(item),
            "global_size": make_read(size),
            "local_size": local,
            "local_id": make_binary("%", make_read(item), local),
            "group_id": make_binary("/", make_read(item), local),
            "num_groups": make_binary("/", make_read(size), local),
        }

    def replace_id(value: Expr) -> Expr | None:
        narrowed = value.op == "cast" and value.args[0].op == "id" and value.type == INT
        name = value.args[0] if narrowed else value
        if mapping.grouped and name.text in ("group_id", "num_groups") and name.op == "id":
            return make_cast(
                Expr("const", name.type, text=replacements[name.text].text.removeprefix("(int)")), value.type
            )
        if name.op != "id":
            return None
        if name.text == "global_id":
            return make_binary(
                "+",
                make_cast(make_read(offset), value.type),
                make_cast(replacements["global_index"], value.type),
            )
        return make_cast(
            make_read(offset) if name.text == "global_offset" else replacements[name.text], value.type
        )

    rewrite_expressions(kernel.body, replace_id)


def _fold_global_id(value: Expr) -> Expr | None:
    """Fold CUDA's `blockIdx.x * blockDim.x + threadIdx.x` and `gridDim.x * blockDim.x`, in any order."""
    if value.op != "binary" or value.type.scalar_kind != "int":
        return None
    value = value.replace_args(arg.rewrite_nodes(_fold_global_id) for arg in value.args)
    names = {_get_id_name(arg) for arg in value.args}
    if value.text == "*" and names == {"num_groups", "local_size"}:
        return Expr("id", value.type, text="global_size")
    if value.text == "+" and names == {"group_start", "local_id"}:
        return Expr("id", value.type, text="global_index")
    return value


def _get_id_name(value: Expr) -> str:
    while value.op == "cast" and value.type.scalar_kind == "int" and value.type.size >= 4:
        value = value.args[0]
    if (
        value.op == "binary"
        and value.text == "*"
        and set(map(_get_id_name, value.args)) == {"group_id", "local_size"}
    ):
        return "group_start"
    return value.text if value.op == "id" else ""


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple

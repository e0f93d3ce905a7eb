"""Expresses `Conversion.map_launch` as rules that the shim can apply at any global size."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod

from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.transform.options import Conversion
from kernelsweep.transform.pack.conversion import PackedConversion
from kernelsweep.transform.pack.launch_mapping import MAX_WORK_ITEMS, LaneMapping

ANY_LOCAL_SIZE = (-1,)
_GROUP_SIZES = tuple(2**exponent for exponent in range(8, -1, -1))
"""What `LaneMapping` chooses from, largest first, for a grouped kernel launched with no local size."""


@dataclass(frozen=True)
class LaunchRule:
    """A `launch` record of docs/shims.md."""

    dimensions: int
    min_size: int = 1
    max_size: int = 2**63
    local_size: tuple[int, ...] | None = ANY_LOCAL_SIZE
    items_per_group: int = 1
    threads_per_group: int = 1
    new_local_size: tuple[int, ...] | None = None
    appended: int = -1

    def format_record(self) -> str:
        local, new_local = ((*(sizes or ()), 0, 0, 0)[:3] for sizes in (self.local_size, self.new_local_size))
        sizes = (self.dimensions, self.min_size, self.max_size, *local)
        mapping = (self.items_per_group, self.threads_per_group, *new_local, self.appended)
        return " ".join(map(str, ("launch", *sizes, *mapping)))


def create_launch_rules(conversion: Conversion, entry: str, launches: Collection[Launch]) -> list[LaunchRule]:
    """Return rules for the dimension counts and, if `entry` is packed, the local sizes in `launches`."""
    mapping = conversion.lane_mappings.get(entry) if isinstance(conversion, PackedConversion) else None
    if mapping is None:
        return [LaunchRule(count) for count in sorted({len(launch.global_size) for launch in launches})]
    ordered = sorted(launches, key=lambda launch: (prod(launch.global_size), repr(launch)))
    largest_launches = {(len(launch.global_size), launch.local_size): launch for launch in ordered}
    rules: list[LaunchRule] = []
    for launch in largest_launches.values():
        with suppress(UnsupportedError):
            rules += (_create_grouped_rules if mapping.grouped else _create_flat_rules)(mapping, launch)
    return rules


def _map_size(mapping: LaneMapping, launch: Launch, size: int) -> Launch:
    return mapping.map_launch(Launch((size, *launch.global_size[1:]), launch.local_size))[0]


def _create_grouped_rules(mapping: LaneMapping, launch: Launch) -> Iterator[LaunchRule]:
    for group_size in launch.local_size[:1] if launch.local_size else _GROUP_SIZES:
        mapped = _map_size(mapping, launch, group_size)
        yield LaunchRule(
            len(launch.global_size),
            max_size=MAX_WORK_ITEMS,
            local_size=launch.local_size,
            items_per_group=group_size,
            threads_per_group=mapped.global_size[0],
            new_local_size=mapped.local_size,
            appended=group_size,
        )


def _create_flat_rules(mapping: LaneMapping, launch: Launch) -> Iterator[LaunchRule]:
    """Any new local size is valid. The one chosen grows with the global size, so each has an interval."""
    sizes = range(MAX_WORK_ITEMS + 1)
    min_size = 1
    while min_size <= MAX_WORK_ITEMS:
        local_size = _map_size(mapping, launch, min_size).local_size
        thread_count = local_size[0] if local_size else _map_size(mapping, launch, 1).global_size[0]
        end = bisect_left(
            sizes,
            True,
            min_size,
            key=lambda size, current=local_size: _map_size(mapping, launch, size).local_size != current,  # type: ignore[misc]
        )
        yield LaunchRule(
            len(launch.global_size),
            min_size,
            end - 1,
            launch.local_size,
            items_per_group=thread_count * mapping.width,
            threads_per_group=thread_count,
            new_local_size=local_size,
            appended=0,
        )
        min_size = end

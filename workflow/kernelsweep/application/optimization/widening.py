"""Finds a large subset of a choice's changes that passes validation, by adaptive group testing."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence


def select_passing_items[Item: Hashable](
    groups: Sequence[Sequence[Item]],
    check_items: Callable[[frozenset[Item]], bool | None],
    split_group: Callable[[Sequence[Item]], Sequence[Sequence[Item]]],
) -> frozenset[Item]:
    """Return a union of `groups`, or of their parts, for which `check_items` returned True, or the empty set.

    `groups` are ordered from the least likely to fail, and their union is known to fail. A range of groups
    that fails is halved, and a single one is replaced by `split_group`'s parts, after all larger ranges.
    `check_items` returns None to end the search.
    """
    accepted = frozenset[Item]()
    pending: deque[Sequence[Sequence[Item]]] = deque()
    failed_groups: deque[Sequence[Item]] = deque()

    def divide_range(failed: Sequence[Sequence[Item]]) -> None:
        if len(failed) > 1:
            pending.extendleft([failed[(len(failed) + 1) // 2 :], failed[: (len(failed) + 1) // 2]])
        else:
            failed_groups.extend(group for group in failed if len(group) > 1)

    divide_range(groups)
    while pending or failed_groups:
        if not pending:
            if len(parts := split_group(failed_groups.popleft())) > 1:
                divide_range(parts)
            continue
        tested = pending.popleft()
        items = accepted.union(*tested)
        if (has_passed := check_items(items)) is None:
            break
        if has_passed:
            accepted = items
        else:
            divide_range(tested)
    return accepted

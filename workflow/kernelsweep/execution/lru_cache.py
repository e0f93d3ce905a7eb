"""An LRU cache whose capacity is a total size."""

from collections.abc import Callable, Hashable
from typing import NamedTuple


class _CacheEntry[T](NamedTuple):
    item: T
    size: int
    generation: int


class SizeBoundedLruCache[T]:
    """Entries used in this generation or the previous one are never evicted, even beyond `budget`.

    Consecutive variants share inputs that may be larger than the budget.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._entries: dict[Hashable, _CacheEntry[T]] = {}
        self._generation = 0

    def advance_generation(self) -> None:
        self._generation += 1

    def get_or_create(self, key: Hashable, size: int, create_item: Callable[[], T]) -> T:
        if key in self._entries:
            item = self._entries.pop(key).item
        else:
            self._evict_entries(size)
            item = create_item()
        self._entries[key] = _CacheEntry(item, size, self._generation)
        return item

    def _evict_entries(self, size: int) -> None:
        excess = size + sum(entry.size for entry in self._entries.values()) - self.budget
        for key, entry in list(self._entries.items()):
            if excess <= 0 or entry.generation >= self._generation - 1:
                break
            excess -= self._entries.pop(key).size

    def clear(self) -> None:
        self._entries.clear()

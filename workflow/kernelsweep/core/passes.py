"""Pass specifications: the name and options of a compiler pass, as hashable and JSON-serialisable data."""

from collections.abc import Hashable
from typing import NamedTuple


class PassSpec(NamedTuple):
    name: str
    """A key of `transform.pipeline.PASSES`."""
    options: tuple[tuple[str, Hashable], ...] = ()
    """The name and value of every option that the pass takes. The pass's docstring defines them."""

    @classmethod
    def create(cls, name: str, /, **options: Hashable) -> "PassSpec":
        return cls(name, tuple(options.items()))

    def with_options(self, **options: Hashable) -> "PassSpec":
        """Return a copy with new values for those of `options` that this pass takes."""
        return PassSpec(self.name, tuple((name, options.get(name, value)) for name, value in self.options))

"""Sizes as polynomials of a kernel's integer parameters."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import mul

Term = tuple[tuple[str, ...], int]


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[Term, ...] = ()
    """Pairs of (variable names, coefficient), in descending order of degree."""

    @classmethod
    def from_atom(cls, value: int | str) -> "Polynomial":
        return cls.from_terms([((value,), 1) if isinstance(value, str) else ((), value)])

    @classmethod
    def from_terms(cls, terms: Iterable[Term]) -> "Polynomial":
        sums: Counter[tuple[str, ...]] = Counter()
        for names, coefficient in terms:
            sums[tuple(sorted(names))] += coefficient
        nonzero_terms = (term for term in sums.items() if term[1])
        return cls(tuple(sorted(nonzero_terms, key=lambda term: (-len(term[0]), term[1] < 0, term[0]))))

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        return self.from_terms(
            self.terms + (self.from_atom(other) if isinstance(other, int) else other).terms
        )

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + self.from_atom(-1) * (self.from_atom(other) if isinstance(other, int) else other)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return self.from_terms((a + b, x * y) for a, x in self.terms for b, y in other.terms)

    @property
    def names(self) -> set[str]:
        return {name for names, _ in self.terms for name in names}

    @property
    def positive_part(self) -> "Polynomial":
        """The terms with positive coefficients: `rows * n` is more readable than `rows * n - n - 1`."""
        return self.from_terms(term for term in self.terms if term[1] > 0)

    def substitute(self, values: Mapping[str, "Polynomial"]) -> "Polynomial":
        products = (
            reduce(
                mul, (values.get(name, self.from_atom(name)) for name in names), self.from_atom(coefficient)
            )
            for names, coefficient in self.terms
        )
        return self.from_terms(term for product in products for term in product.terms)

    def evaluate(self, values: Mapping[str, int]) -> int:
        return sum(factor * math.prod(values[name] for name in names) for names, factor in self.terms)

    def __str__(self) -> str:
        text = ""
        for names, coefficient in self.terms:
            factors = names if abs(coefficient) == 1 and names else (str(abs(coefficient)), *names)
            text += (" - " if coefficient < 0 else " + ") + " * ".join(factors)
        return text.removeprefix(" + ") if text.startswith(" + ") else f"0{text}"

"""A simulated kernel on a simulated GPU, whose times and errors can be enumerated."""

import math
import random
from itertools import combinations, product

from kernelsweep.transform.options import TypeDecision
from kernelsweep.transform.pack.cost_model import WIDTHS
from kernelsweep.tuning.candidates import Candidate, EvaluationCache
from kernelsweep.tuning.objectives import TIME
from kernelsweep.tuning.search_space import SearchSpace
from kernelsweep.tuning.strategies.base import SearchContext
from kernelsweep.tuning.strategies.sensitivity import SensitivitySearch
from kernelsweep.tuning.value_sensitivity import TunableValues
from support.result_factory import make_row

PRECISIONS = ("fp16-packed", "fp16")
FLAGS = ("default", "fast")
BLOCKS = (64, 256, 1024)


class FakeKernel:
    """Neither time nor error is a sum over the values, as the search's model takes them to be.

    A formula is narrow only if all its values are, mixed types cost conversions, and memory hides arithmetic.
    """

    def __init__(self, seed, count=7):
        generator = random.Random(seed)
        self.names = [f"k.v{number:02}" for number in range(count)]
        self.traffic = {name: generator.uniform(0.1, 0.4) for name in self.names[:3]}
        self.sums = set(generator.sample(self.names[3:], generator.randint(0, 2)))
        self.rounding = {name: 10 ** generator.uniform(-4, -2) for name in self.names}
        self.formulas = [
            (
                set(generator.sample(self.names, 2)),
                generator.uniform(0.2, 1.6) / count,
                10 ** generator.uniform(-4, -2.5),
            )
            for _ in range(count)
        ]
        self.shapes = {key: generator.uniform(1, 1.3) for key in product(range(len(BLOCKS)), (None, *WIDTHS))}
        self.fast = generator.uniform(0.7, 1), 10 ** generator.uniform(-6, -2.5)
        self.batches = []

    def get_plan(self, _):
        return [TypeDecision(name, "", "fp32", "", "", name not in self.sums, name) for name in self.names]

    def get_narrow_values(self, candidate):
        get_option = candidate.precision.get_option
        wide = self.sums.difference(get_option("narrow", ())).union(get_option("keep", ()))
        return set() if candidate.precision.name == "original" else set(self.names) - wide

    def compute_memory(self, narrow):
        return sum(size / (2 if name in narrow else 1) for name, size in self.traffic.items())

    def compute_time_and_error(self, candidate):
        pack, narrow = candidate.precision.get_option("pack"), self.get_narrow_values(candidate)
        errors = [1e-7, *(self.rounding[name] for name in narrow)]
        memory = self.compute_memory(narrow)
        arithmetic = 0
        for values, work, error in self.formulas:
            errors += [error] * (values <= narrow)
            paired = 0.5 if pack else 1
            arithmetic += work * (paired if values <= narrow else 1.2 if values & narrow else 1)
        if candidate.flags == "fast":
            arithmetic *= self.fast[0]
            errors.append(self.fast[1])
        time = (memory**4 + arithmetic**4) ** 0.25 * self.shapes[candidate.point, pack]
        return time * (1e-4 if pack else 1.15e-4), math.hypot(*errors)

    def create_row(self, candidate):
        time, error = self.compute_time_and_error(candidate)
        columns = {"id": repr(candidate), "code_hash": repr(candidate), "source_file": "", "rel_error": error}
        narrow = self.get_narrow_values(candidate)
        columns |= {
            "footprint_bytes": round(1e6 * self.compute_memory(narrow)),
            "narrowed_fraction": sum(values <= narrow for values, _, _ in self.formulas) / len(self.formulas),
        }
        return make_row(candidate.precision.name, time, defines={"BLOCK": BLOCKS[candidate.point]}, **columns)

    def measure(self, candidates):
        self.batches.append(candidates)
        return list(map(self.create_row, candidates))

    def run_search(self, budget, objective=TIME):
        problem = SearchSpace({point: {"BLOCK": block} for point, block in enumerate(BLOCKS)})
        record = EvaluationCache(self.measure, budget, objective)
        record.measure_candidates(problem.originals)
        search = SensitivitySearch(SearchContext(record, problem, self.get_plan, PRECISIONS, FLAGS))
        search.run()
        return search

    def enumerate_candidates(self):
        """The time and error of every candidate."""
        values = TunableValues.from_plan(self.get_plan(None))
        mixtures = [
            mixture for count in range(len(self.names) + 1) for mixture in combinations(self.names, count)
        ]
        for point, flags, pack in product(range(len(BLOCKS)), FLAGS, (None, *WIDTHS)):
            yield self.compute_time_and_error(Candidate(point, flags=flags))
            start = Candidate.create(point, "fp16-packed" if pack else "fp16", flags, pack=pack)
            yield from (
                self.compute_time_and_error(values.with_wide_values(start, wide)) for wide in mixtures
            )

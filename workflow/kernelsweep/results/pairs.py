"""Paired timings, stored one per file so that shards can share the directory and a kill loses none."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from kernelsweep.core.files import write_atomic
from kernelsweep.execution.paired_timing import PairedSamples

PAIRS_DIRECTORY = "pairs"
PairKey = tuple[str, str]
"""The ids of a variant and of a baseline."""


@dataclass(frozen=True)
class PairTiming:
    variant_id: str
    baseline_id: str
    row_run_ids: list[str | None]
    """The `run_id` of the two rows. If either is measured again, this timing no longer applies."""
    run_id: str
    samples: PairedSamples | None
    message: str | None = None
    """Why `samples` is None."""
    transient: bool = False

    @property
    def key(self) -> PairKey:
        return self.variant_id, self.baseline_id


def write_pair(directory: Path, pair: PairTiming) -> None:
    path = directory / PAIRS_DIRECTORY / f"{pair.variant_id}-{pair.baseline_id}.json"
    write_atomic(path, json.dumps(asdict(pair)).encode())


def read_pairs(directory: Path) -> list[PairTiming]:
    """Return the pairs in `directory`. Corrupt files are skipped, so that their pairs are timed again."""
    pairs = []
    for path in sorted((directory / PAIRS_DIRECTORY).glob("*.json")):
        with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
            fields = json.loads(path.read_bytes())
            samples = fields["samples"] and PairedSamples(**fields["samples"])
            pairs.append(PairTiming(**fields | {"samples": samples}))
    return pairs

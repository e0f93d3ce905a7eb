"""Which variants must still be timed interleaved with which baselines. A pure function of rows and pairs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelsweep.analysis.labels import format_device_label, group_by
from kernelsweep.analysis.paired import PairIndex, get_default_drift, get_run_key
from kernelsweep.analysis.recommendation import find_best_baseline, get_error, is_recommendable
from kernelsweep.analysis.speedup import (
    add_speedups,
    classify_ratio,
    compute_speedup,
    estimate_time,
    get_margin,
    has_identical_code,
    is_same_device,
)
from kernelsweep.core.row import Row, get_measured_time, require_value
from kernelsweep.results.pairs import PairKey, PairTiming

EXTRA_CANDIDATE_COUNT = 2
"""A problem gets one candidate for each of its precisions, and at most this many more."""
DRIFT_PAIR_COUNT = 4
"""The number of pairs that measure the drift of a run with fewer candidates than this."""


def select_pairs(
    rows: Sequence[Row],
    unlisted_baselines: Sequence[Row],
    baselines: Mapping[str, str],
    pairs: Iterable[PairTiming],
) -> list[PairKey]:
    """Return the next pairs to time; call again with their results until none is left.

    The arguments are those of `add_derived_columns`. A pair in `pairs` is never returned, even if it failed.
    """
    by_id = {row["id"]: row for row in (*unlisted_baselines, *rows)}
    index = PairIndex(by_id, pairs)
    related = add_speedups(rows, by_id, baselines, index)

    def get_baseline(row: Row) -> Row:
        return by_id[require_value(row["baseline_id"])]

    comparable = [
        row
        for row in related
        if row["speedup"] is not None and not has_identical_code(row, get_baseline(row)) and row["run_id"]
    ]
    unpaired = [row for row in comparable if _get_baseline_pair_key(row) not in index.pairs]
    if stale := [row for row in unpaired if row["run_id"] != get_baseline(row)["run_id"]]:
        return list(map(_get_baseline_pair_key, stale))
    selected: list[PairKey] = []
    for problem in group_by(
        related, lambda row: (row["kernel"], format_device_label(row), row["problem"])
    ).values():
        if best := find_best_baseline(problem):
            selected += [
                (row["id"], best["id"]) for row in _select_candidates(problem, by_id[best["id"]], index)
            ]
    return selected + list(_select_drift_pairs(unpaired, by_id, [*index.pairs, *selected]))


def _get_baseline_pair_key(row: Row) -> PairKey:
    return row["id"], require_value(row["baseline_id"])


def _select_candidates(rows: Sequence[Row], baseline: Row, index: PairIndex) -> list[Row]:
    competitors = [
        row
        for row in rows
        if is_recommendable(row) and row["run_id"] and not has_identical_code(row, baseline)
    ]
    paired = [row for row in competitors if (row["id"], baseline["id"]) in index.pairs]
    remaining = [row for row in competitors if not any(has_identical_code(row, other) for other in paired)]
    margin = get_margin(baseline["device_kind"])
    on_cpu = baseline["device_kind"] == "cpu"  # where other load can distort a first timing without bound

    def estimate_gain(row: Row) -> float:
        return get_measured_time(baseline) / estimate_time(row)

    # A baseline at other defines has already lost to `baseline`, so it is no precision's first candidate.
    converted = group_by(
        (row for row in remaining if row["id"] != row["baseline_id"]), lambda row: row["precision"]
    )
    covered = {row["precision"] for row in paired}
    leaders = [
        leader
        for leader in (
            _select_leader(precision_rows)
            for precision, precision_rows in converted.items()
            if precision not in covered
        )
        if on_cpu
        or estimate_gain(leader) * max(get_default_drift(leader), index.get_drift(leader, baseline)) > margin
    ]
    if leaders:
        return leaders
    confirmed = [samples for row in paired if (samples := index.samples[row["id"]].get(baseline["id"]))]
    incumbent = max((samples.high for samples in confirmed if samples.low > 1), default=1.0)

    def may_win(row: Row) -> bool:
        # Within one run on a GPU, the first timings rank the variants of a precision reliably.
        ranked = not on_cpu and (row["run_id"] == baseline["run_id"] or not is_same_device(row, baseline))
        return estimate_gain(row) * (1 if ranked else index.get_drift(row, baseline)) > margin * incumbent

    if len(paired) >= len({row["precision"] for row in competitors}) + EXTRA_CANDIDATE_COUNT:
        return []
    return sorted(filter(may_win, remaining), key=estimate_time)[:1]


def _select_leader(rows: Sequence[Row]) -> Row:
    """Return the most accurate of the rows that tie with the fastest, with the first of equivalent flags."""
    fastest = min(rows, key=estimate_time)
    tied = [
        row for row in rows if classify_ratio(compute_speedup(row, fastest), row["device_kind"]) != "slower"
    ]
    leader = min(tied, key=lambda row: (get_error(row), estimate_time(row)))
    return next(row for row in rows if has_identical_code(row, leader))


def _select_drift_pairs(
    unpaired: Sequence[Row], by_id: Mapping[str, Row], known_keys: Sequence[PairKey]
) -> Iterator[PairKey]:
    known_by_run = group_by(known_keys, lambda key: get_run_key(by_id[key[0]]))
    for run_key, run_rows in group_by(unpaired, get_run_key).items():
        existing_keys = known_by_run.get(run_key, [])
        if (count := DRIFT_PAIR_COUNT - len(existing_keys)) > 0:
            keys = [key for key in map(_get_baseline_pair_key, run_rows) if key not in existing_keys]
            yield from keys[:: max(1, len(keys) // count)][:count]

"""The answers of a results directory. The terminal, HTML, Markdown and JSON all take theirs from here."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from kernelsweep.analysis.recommendation import (
    KernelRecommendations,
    Recommendation,
    build_recommendations,
    explain_rejection,
)
from kernelsweep.analysis.speedup import is_timed
from kernelsweep.analysis.tuning_summary import TuningSummary, get_tuning_headline, list_tuning_summaries
from kernelsweep.core.row import Row
from kernelsweep.results.manifest import Manifest


def build_answers(rows: Sequence[Row], manifest: Manifest) -> list[KernelRecommendations]:
    """Return `build_recommendations(rows)`, with the tuner's own answer for each problem that was tuned."""
    kernels = build_recommendations(rows)
    for part_name, summary in list_tuning_summaries(manifest):
        # Merging appends the part's name to a device of which there are several.
        devices = (summary["device"], f"{summary['device']} [{part_name}]")
        kernels = [
            _apply_tuning(kernel, summary, is_merged=bool(part_name))
            if kernel.recommendations[0].rows[0]["device"] in devices
            else kernel
            for kernel in kernels
        ]
    return kernels


def summarize_answers(rows: Sequence[Row], manifest: Manifest) -> Manifest:
    """Return the manifest entry `recommendations`: the headline for each kernel and device."""
    return {"recommendations": list(map(_summarize_answer, build_answers(rows, manifest)))}


def _summarize_answer(kernel: KernelRecommendations) -> dict[str, object]:
    first = kernel.recommendations[0]
    subject = {"kernel": kernel.kernel, "device": kernel.device, "size": first.size}
    return subject | asdict(kernel.headline) | {"id": first.best and first.best["id"]}


def _get_unmerged_id(row: Row) -> str:
    return row["id"].partition("-")[0]


def _find_row(recommendation: Recommendation, variant_id: str | None) -> Row | None:
    return next((row for row in recommendation.rows if _get_unmerged_id(row) == variant_id), None)


def _apply_tuning(
    kernel: KernelRecommendations, summary: TuningSummary, is_merged: bool
) -> KernelRecommendations:
    others = list(kernel.recommendations)
    tuned = next((problem for problem in others if _find_row(problem, summary["baseline_id"])), None)
    if tuned is None:
        return kernel
    winner = _find_row(tuned, summary["winner_id"])
    # After a merge the problem may have variants that the tuner never saw, and its answer is not about those.
    unseen_ids = set(map(_get_unmerged_id, filter(is_timed, tuned.rows))).difference(summary["candidate_ids"])
    if is_merged and (unseen_ids or (summary["winner_id"] and not (winner and is_timed(winner)))):
        return kernel
    others.remove(tuned)
    headline = get_tuning_headline(summary)
    rejected = {entry["id"]: entry["reason"] for entry in summary["rejected"]}
    losers = [row for row in tuned.rows if row is not winner]
    tuned = replace(
        tuned,
        rows=[winner, *losers] if winner else losers,
        best=winner,
        answer=headline.answer.removesuffix("."),
        detail=f"Tuned for {summary['objective']} within checked_error {summary['max_error']:g}.",
        reasons={
            row["id"]: rejected.get(_get_unmerged_id(row)) or _explain_loss(row, winner, summary["objective"])
            for row in losers
        },
        severity=headline.severity,
        failures=headline.failures,
    )
    # The other problems of a merged kernel may come from other runs, whose failures must still be stated.
    shown = kernel if is_merged and others and kernel.failures else tuned
    return replace(kernel, recommendations=[tuned, *others], severity=shown.severity, failures=shown.failures)


def _explain_loss(row: Row, winner: Row | None, objective: str) -> str:
    if not is_timed(row):
        return explain_rejection(row, None, None)
    if winner is None:
        return "not confirmed"
    if objective != "time":
        return f"ranks after the winner for the objective {objective}"
    # The tuner's winner is the fastest on its own device, so every time counts.
    return explain_rejection(row | {"indicative": True}, winner, None)

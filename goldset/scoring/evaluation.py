"""Reads, scores and compares runs against a loaded gold set. Every interface scores through this module."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

from goldset.datasets.gold_set import GoldSet
from goldset.domain.reporting import Progress
from goldset.domain.text import UNSTORABLE_PATTERN
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring import gates
from goldset.scoring.aligned_run import AlignedRun
from goldset.scoring.alignment import align_predictions, select_splits
from goldset.scoring.clause_answers import supports_clauses
from goldset.scoring.comparison import add_conclusions, compare_pair, find_best_runs, select_table_metrics
from goldset.scoring.options import ScoringOptions
from goldset.scoring.predictions import PredictionColumnMapping, read_predictions
from goldset.scoring.reports import add_requested_metrics, build_full_report
from goldset.scoring.results import BestRun, PairwiseComparison, RunComparison, ScoreReport
from goldset.tabular.reader import Source

# One run on each selected split: the public split, then the holdout.
type RunSplits = Sequence[AlignedRun]
type StoredRunLoader = Callable[[Source, Sequence[bool]], RunSplits | None]

MAX_COMPARED_RUNS = 50
READING_STAGE = msg("Reading the predictions")
SCORING_STAGE = msg("Scoring")


def score_source(
    gold: GoldSet,
    source: Source,
    baseline: Source | None,
    options: ScoringOptions,
    progress: Progress,
    load_stored: StoredRunLoader | None = None,
) -> tuple[ScoreReport, RunSplits]:
    """Score the one run in `source`. Return its report, and the run so that the caller can store it."""
    progress(READING_STAGE, 0, None)
    run_splits = read_single_run(gold, source, options, load_stored)
    baseline_splits = read_baseline(gold, baseline, options, load_stored)
    progress(SCORING_STAGE, 0, None)
    return score_run(run_splits, options, baseline_splits), run_splits


def compare_sources(
    gold: GoldSet,
    sources: Sequence[Source],
    baseline: Source | None,
    options: ScoringOptions,
    progress: Progress,
    load_stored: StoredRunLoader | None = None,
) -> tuple[RunComparison, list[RunSplits]]:
    """Score and compare the runs in `sources`. Return the comparison, and the runs so that the caller can store them.

    If both splits are selected, pairs are compared on the public split.
    """
    progress(READING_STAGE, 0, None)
    runs = read_runs(gold, sources, options, load_stored)
    baseline_splits = read_baseline(gold, baseline, options, load_stored)
    validate_run_count(len(runs))
    progress(SCORING_STAGE, 0, None)
    reports = [score_run(run_splits, options, baseline_splits) for run_splits in runs]
    aligned_runs = [add_requested_metrics(run_splits[0], options) for run_splits in runs]
    return build_comparison(aligned_runs, reports, options.get("beta")), runs


def read_runs(
    gold: GoldSet, sources: Sequence[Source], options: ScoringOptions, load_stored: StoredRunLoader | None = None
) -> list[RunSplits]:
    """Return the runs in `sources`, each aligned with the selected splits of `gold`.

    `load_stored` returns the stored run that a source refers to, or None if the source is not a run reference.
    """
    splits = select_splits(gold, gates.resolve_split(options))
    prediction_columns, score_columns = options.get("prediction") or (), options.get("score") or ()
    sources = list(sources) * max(len(prediction_columns), len(score_columns), 1) if len(sources) == 1 else sources
    runs: list[RunSplits] = []
    for source, prediction_column, score_column in zip(
        sources,
        _expand_columns(prediction_columns, len(sources)),
        _expand_columns(score_columns, len(sources)),
        strict=True,
    ):
        if stored_run := load_stored and load_stored(source, splits):
            runs.append(stored_run)
            continue
        column_mapping = PredictionColumnMapping(
            options.get("id"),
            prediction_column,
            score_column,
            options.get("group"),
            options.get("attribute"),
            is_id_shared=gold.hash is None,
            reads_clauses=supports_clauses(gold),
            clause_columns=options.get("clause_columns") or (),
            are_clause_columns_shared=gold.hash is None and bool(gold.policy),
        )
        file_runs = read_predictions(
            source, column_mapping, encoding=options.get("encoding"), sheet=options.get("sheet")
        )
        runs += [align_predictions(gold, predictions, options) for predictions in file_runs]
    return _assign_run_names(
        [[_apply_thresholds(aligned_run, options) for aligned_run in run_splits] for run_splits in runs],
        options.get("name") or (),
    )


def _apply_thresholds(aligned_run: AlignedRun, options: ScoringOptions) -> AlignedRun:
    return aligned_run.with_threshold(options.get("threshold")).with_clause_thresholds(
        options.get("clause_thresholds", {})
    )


def read_single_run(
    gold: GoldSet, source: Source, options: ScoringOptions, load_stored: StoredRunLoader | None = None
) -> RunSplits:
    """Return the run in `source`. Raise if it holds several."""
    runs = read_runs(gold, [source], options, load_stored)
    if len(runs) > 1:
        names = ", ".join(run_splits[0].run.name for run_splits in runs)
        raise InvalidInputError(msg("Expected one run; got several: {names}. Use compare.", names=names), field="file")
    return runs[0]


def read_baseline(
    gold: GoldSet, source: Source | None, options: ScoringOptions, load_stored: StoredRunLoader | None = None
) -> RunSplits | None:
    """Return the baseline run, if any, read with the columns of the first run."""
    if source is None:
        return None
    baseline_options: ScoringOptions = {
        **options,
        "prediction": (options.get("prediction") or ())[:1],
        "score": (options.get("score") or ())[:1],
        "name": None,
    }
    return read_single_run(gold, source, baseline_options, load_stored)


def score_run(run_splits: RunSplits, options: ScoringOptions, baseline: RunSplits | None = None) -> ScoreReport:
    """Score each split of `run_splits`, and evaluate the gates. `baseline` must be on the same splits."""
    aligned_runs = [add_requested_metrics(aligned_run, options) for aligned_run in run_splits]
    reports = [_build_split_report(aligned_run, options) for aligned_run in aligned_runs]
    baseline_runs = [add_requested_metrics(aligned_run, options) for aligned_run in baseline or ()]
    baseline_options: ScoringOptions = {**options, "pick": None, "mistakes": 0}
    baselines = [
        gates.GateBaseline(
            build_full_report(baseline_run, baseline_options),
            compare_pair(baseline_run, candidate_run, max_ids=0),
        )
        for baseline_run, candidate_run in zip(baseline_runs, aligned_runs, strict=False)
    ]
    first, *rest = reports
    return replace(
        first,
        holdout=rest[0] if rest else None,
        gates=gates.evaluate_gates(reports, options.get("gates", ()), baselines),
    )


def build_comparison(
    aligned_runs: Sequence[AlignedRun], reports: Sequence[ScoreReport], beta: float | None = None
) -> RunComparison:
    pairs = add_conclusions([compare_pair(a, b) for a, b in combinations(aligned_runs, 2)], reports)
    best = find_best_runs(aligned_runs, reports)
    differences = (difference for pair in pairs for difference in pair.differences.values())
    notes = [*dict.fromkeys(difference.warning for difference in differences if difference.warning)]
    if len(pairs) > 1:
        notes.append(msg("The verdicts allow for the number of pairs (Holm). The intervals do not."))
    return RunComparison(
        reports[0].gold,
        _summarize_comparison(pairs, best),
        select_table_metrics(reports, beta),
        reports,
        pairs,
        best,
        notes,
    )


def build_leaderboard(aligned_runs: Sequence[AlignedRun], reports: Sequence[ScoreReport]) -> RunComparison:
    """Return a comparison without `pairs`, whose cost is quadratic in the number of runs."""
    best = find_best_runs(aligned_runs, reports)
    summary = reports[0].summary if len(reports) == 1 else _summarize_comparison([], best)
    return RunComparison(reports[0].gold, summary, select_table_metrics(reports), reports, (), best)


def omit_holdout_mistakes(report: ScoreReport) -> ScoreReport:
    """Return `report` without its mistakes. Reports are shared, so they quote holdout items only on request."""
    note = msg("The holdout's mistakes are listed only with {with_holdout}.", with_holdout=param("with_holdout"))
    return replace(report, mistakes=(), notes=(*report.notes, note) if report.mistake_count else report.notes)


def _build_split_report(aligned_run: AlignedRun, options: ScoringOptions) -> ScoreReport:
    if aligned_run.holdout and not options.get("with_holdout"):
        return omit_holdout_mistakes(build_full_report(aligned_run, {**options, "mistakes": 0}))
    return build_full_report(aligned_run, options)


def validate_run_count(run_count: int) -> None:
    if not 2 <= run_count <= MAX_COMPARED_RUNS:
        raise InvalidInputError(
            msg(
                "A comparison needs from 2 to {maximum} runs; got {count:,}.",
                count=run_count,
                maximum=MAX_COMPARED_RUNS,
            ),
            field="runs",
        )


def make_split_mismatch_error() -> InvalidInputError:
    return InvalidInputError(
        msg("The runs must be on the same split; got both the public split and the holdout."), field="runs"
    )


def _summarize_comparison(pairs: Sequence[PairwiseComparison], best: Sequence[BestRun]) -> str:
    if len(pairs) == 1:
        return pairs[0].summary
    if not best or best[0].aim != "balance":
        return msg("No run is better than guessing.")
    if best[0].run:
        return msg("{run} is the best overall, by more than chance.", run=best[0].run)
    leaders = set(best[0].contenders[:2])
    leading_pair = next((pair for pair in pairs if {pair.a, pair.b} == leaders and pair.better is None), None)
    lead = msg(
        "No run is clearly the best: the gaps among the leaders ({names}) could be chance.",
        names=", ".join(best[0].contenders),
    )
    return msg("{first} {second}", first=lead, second=leading_pair.summary) if leading_pair else lead


def _expand_columns(column_names: Sequence[str], run_count: int) -> list[str | None]:
    """Return one column name, or None, for each run."""
    if len(column_names) not in (0, 1, run_count):
        raise InvalidInputError(
            msg(
                "Give one column for all {run_count:,} runs, or one for each; got {count:,}.",
                run_count=run_count,
                count=len(column_names),
            ),
            field="prediction",
        )
    if len(column_names) == run_count:
        return list(column_names)
    return [column_names[0] if column_names else None] * run_count


def _assign_run_names(runs: Sequence[RunSplits], requested_names: Sequence[str]) -> list[RunSplits]:
    if requested_names and len(requested_names) != len(runs):
        raise InvalidInputError(
            msg(
                "Give one name for each run: expected {run_count:,}, got {count:,}.",
                run_count=len(runs),
                count=len(requested_names),
            ),
            field="name",
        )
    names = [
        " ".join(UNSTORABLE_PATTERN.sub("?", name).split())[:90]
        for name in requested_names or [splits[0].run.name for splits in runs]
    ]
    return [
        [aligned_run.with_name(name) for aligned_run in run_splits]
        for run_splits, name in zip(runs, deduplicate_run_names(names), strict=True)
    ]


def deduplicate_run_names(names: Sequence[str]) -> list[str]:
    """Append the 1-based position to each name that is empty or repeated."""
    counts = Counter(names)
    return [
        name if counts[name] == 1 and name else f"{name} ({position})".strip() for position, name in enumerate(names, 1)
    ]

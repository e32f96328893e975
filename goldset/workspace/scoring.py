"""`goldset.score`, `compare` and `drift`. Scoring plain files imports no database code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, cast

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.reader import apply_gold_options
from goldset.domain.arguments import validate_arguments
from goldset.domain.plain import get_nested_value
from goldset.domain.releases import find_release_reference
from goldset.domain.reporting import Progress, ignore_progress
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.scoring import evaluation
from goldset.scoring.gates import parse_gates
from goldset.scoring.options import (
    GoldTableOptions,
    ScoreFunctionOptions,
    ScoringOptions,
    TableOptions,
    drop_unset_options,
    list_options,
    validate_scoring_options,
)
from goldset.scoring.responses import coerce_text, try_parse_json
from goldset.scoring.results import DriftReport, RunComparison, ScoreReport
from goldset.tabular import delimited
from goldset.tabular.columns import require_column
from goldset.tabular.reader import Source, read_table
from goldset.tabular.sources import Upload, load_file
from goldset.workspace.gold import DatabaseInput, GoldInput, load_gold
lazy from goldset.scoring.drift import compute_drift
lazy from goldset.workspace.remote import compare_remotely, is_release_url, score_remotely
lazy from goldset.workspace.root import Workspace, open_or_reuse_workspace

_GZIP_MAGIC = b"\x1f\x8b"


@validate_arguments
def score(
    source: GoldInput,
    predictions: Source,
    /,
    *,
    baseline: Source | None = None,
    db: DatabaseInput = None,
    keep: bool = True,
    progress: Progress = ignore_progress,
    **options: Unpack[ScoreFunctionOptions],
) -> ScoreReport:
    """Score one run against `project@version`, a release's URL, an exported release, a table or a DataFrame.

    `options` are those of the `score` command, such as `prediction="verdict"`, `map={"unsafe": "NG"}`, `threshold=0.7`,
    `pick="f2"`, `live_rate=0.02` and `gates=["recall>=0.9"]`. With `keep`, a run on a stored release is stored too.
    """
    gold_options, scoring_options = _partition_options(options)
    if _is_url(source):
        return score_remotely(str(source), predictions, baseline, keep, scoring_options, progress)
    if reference := find_release_reference(source):
        with _open_release_workspace(db, reference, gold_options) as workspace:
            return workspace.runs.score(
                *reference, predictions, baseline=baseline, keep=keep, progress=progress, **scoring_options
            )
    progress(evaluation.READING_STAGE, 0, None)
    gold = _read_gold(source, gold_options, [predictions])
    return evaluation.score_source(gold, predictions, baseline, scoring_options, progress)[0]


@validate_arguments
def compare(
    source: GoldInput,
    /,
    *runs: Source | Sequence[Source] | Mapping[str, Source],
    baseline: Source | None = None,
    db: DatabaseInput = None,
    keep: bool = True,
    progress: Progress = ignore_progress,
    **options: Unpack[ScoreFunctionOptions],
) -> RunComparison:
    """Compare runs on the same gold set, with the options of `score`.

    Pass the runs as separate arguments, as one list, or as one mapping from name to run.
    """
    sources: Any = runs
    if len(runs) == 1 and isinstance(runs[0], Mapping):
        sources = list(runs[0].values())
        options.setdefault("name", list(runs[0]))
    elif len(runs) == 1 and isinstance(runs[0], list | tuple):
        sources = runs[0]
    gold_options, scoring_options = _partition_options(options)
    if _is_url(source):
        return compare_remotely(str(source), sources, baseline, keep, scoring_options, progress)
    if reference := find_release_reference(source):
        with _open_release_workspace(db, reference, gold_options) as workspace:
            return workspace.runs.compare(
                *reference, sources, baseline=baseline, keep=keep, progress=progress, **scoring_options
            )
    progress(evaluation.READING_STAGE, 0, None)
    gold = _read_gold(source, gold_options, sources)
    return evaluation.compare_sources(gold, sources, baseline, scoring_options, progress)[0]


@validate_arguments
def drift(
    old_gold: GoldInput,
    old_run: Source,
    new_gold: GoldInput,
    new_run: Source,
    /,
    *,
    db: DatabaseInput = None,
    **options: Unpack[ScoreFunctionOptions],
) -> DriftReport:
    """Decompose the change in score between two runs, on two versions of a gold set, into gold and model effects."""
    gold_options, scoring_options = _partition_options(options)
    old_splits, new_splits = (
        evaluation.read_single_run(_read_gold(gold, gold_options, [run], db), run, scoring_options)
        for gold, run in ((old_gold, old_run), (new_gold, new_run))
    )
    return compute_drift(old_splits[0], new_splits[0])


def _is_url(source: GoldInput) -> bool:
    """Return True for a release's URL. The HTTP client is imported only if `source` contains `://`."""
    return isinstance(source, str) and "://" in source and is_release_url(source)


def _partition_options(options: ScoreFunctionOptions) -> tuple[GoldTableOptions, ScoringOptions]:
    """Return the options for reading the gold set and those for scoring. The `TableOptions` are in both.

    An invalid option or gate is rejected before the gold set or the predictions are read.
    """
    values = drop_unset_options(options)
    if isinstance(values.get("contaminated"), str | PathLike):
        values["contaminated"] = _read_contaminated_ids(values["contaminated"])
    gold_options = {name: values[name] for name in list_options(GoldTableOptions) if name in values}
    for name in gold_options.keys() - list_options(TableOptions):
        del values[name]
    scoring_options = validate_scoring_options(values)
    parse_gates(scoring_options.get("gates", ()))
    gold_options |= {name: value for name, value in scoring_options.items() if name in gold_options}
    return cast(GoldTableOptions, gold_options), scoring_options


def _read_contaminated_ids(path: str | PathLike[str]) -> list[str]:
    matches = get_nested_value(try_parse_json(load_file(path).data), "contaminated")
    if not isinstance(matches, list):
        message = msg("{file} is not the output of goldset contamination --json.", file=Path(path).name)
        raise InvalidInputError(message, field="contaminated")
    return [coerce_text(get_nested_value(match, "id")) for match in matches]


def _read_gold(
    source: GoldInput, options: GoldTableOptions, runs: Sequence[Source], db: DatabaseInput = None
) -> GoldSet:
    """Load `source`, which may also be TREC qrels. The option `id` may name a column that only `runs` have."""
    id_column, encoding = options.get("id"), options.get("encoding")
    if isinstance(source, str | PathLike | Upload) and (qrels := _load_qrels(source)):
        return load_gold(delimited.read_qrels(qrels, encoding), kind="relevance")
    if isinstance(source, str) and source == "-":
        source = load_file(source)  # standard input can be read only once
    try:
        return load_gold(source, db=db, **options)
    except InvalidInputError as error:
        if error.field != "id" or id_column is None:
            raise
        with suppress(InvalidInputError):
            options_without_id: GoldTableOptions = {**options, "id": None}
            gold = load_gold(source, db=db, **options_without_id)
            for run in runs:
                require_column(read_table(run, encoding=encoding), "id", id_column)
            return gold
        raise


def _load_qrels(source: str | PathLike[str] | Upload) -> Upload | None:
    """Return the content of `source` if it is a TREC qrels file, else None."""
    if not isinstance(source, Upload):
        if not Path(source).is_file():
            return None
        with Path(source).open("rb") as file:
            head = file.read(delimited.HEAD_BYTES)
        if not delimited.is_qrels(head) and not head.startswith(_GZIP_MAGIC):
            return None
    upload = load_file(source)
    return upload if delimited.is_qrels(upload.data) else None


@contextmanager
def _open_release_workspace(
    db: DatabaseInput, reference: tuple[str, str], options: GoldTableOptions
) -> Iterator[Workspace]:
    """Yield the workspace, after checking that the options `labels` and `kind` agree with the release."""
    with open_or_reuse_workspace(db) as workspace:
        apply_gold_options(workspace.releases.gold(*reference), labels=options.get("labels"), kind=options.get("kind"))
        yield workspace

"""The `goldset.judge_run` and `goldset.judge_audit` functions."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Unpack

from goldset.datasets.gold_set import GoldSet
from goldset.domain.arguments import validate_arguments, validate_options
from goldset.domain.enums import Split, TaskKind
from goldset.domain.releases import find_release_reference
from goldset.domain.reporting import Progress, ignore_progress
from goldset.domain.text import reject_file_name
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.judging import pairwise_audit, requests
from goldset.judging.audit import DEFAULT_TARGET_KAPPA, audit_verdicts, select_labeled_items
from goldset.judging.file_runs import (
    JudgeRun,
    build_grading_notes,
    build_judging_notes,
    preview_file_run,
    read_grading_spec,
    run_to_file,
)
from goldset.judging.report import JudgeAudit
from goldset.judging.requests import create_request_builder, select_split
from goldset.judging.runner import (
    CallPreview,
)
from goldset.judging.verdict_files import has_both_orders, read_verdicts
from goldset.predictors.endpoint import Endpoint
from goldset.scoring.options import GoldTableOptions
from goldset.tabular.columns import SYNONYMS, find_column, normalize_heading
from goldset.tabular.reader import Source, read_table
from goldset.tabular.sources import load_file, read_text_argument
from goldset.workspace.gold import DatabaseInput, load_gold


@validate_arguments
def judge_run(
    source: Source | GoldSet,
    /,
    *,
    base_url: str,
    model: str,
    out: str | PathLike[str] | None = None,
    split: str | None = None,
    rubric: str | PathLike[str] | None = None,
    repeats: int = 1,
    anchors: Source | None = None,
    answers: Source | None = None,
    answer: str | None = None,
    grades: Sequence[str] | None = None,
    reference: bool = False,
    dry_run: bool = False,
    max_calls: int | None = None,
    key_env: str | None = None,
    concurrency: int = Endpoint.concurrency,
    calls_per_minute: int | None = None,
    timeout: float = Endpoint.timeout,
    temperature: float | None = None,
    max_tokens: int | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    db: DatabaseInput = None,
    progress: Progress = ignore_progress,
    **columns: Unpack[GoldTableOptions],
) -> JudgeRun | CallPreview:
    """Send each item of a release or table to `model`, and write a run file that `score` reads to `out`.

    Calling it again with the same `out` sends only the calls that have no reply yet. While the result's `is_finished`
    is False, `failures` lists the failed calls and the file cannot be scored.

    `split` is `public` (the default), `holdout` or `all`. `rubric` is a file's path or the text itself. `columns` are
    the options for reading a table, such as `id`, `text`, `gold`, `group`, `labels`, `positive` and `kind`.
    """
    endpoint = Endpoint(
        *(base_url, model, key_env, concurrency, calls_per_minute),
        *(timeout, temperature, max_tokens, input_price, output_price),
    )
    if answers is None and (answer or grades or reference):
        raise InvalidInputError(
            msg(
                "{answer}, {grades} and {reference} require {answers}.",
                answer=param("answer"),
                grades=param("grades"),
                reference=param("reference"),
                answers=param("answers"),
            ),
            field="answers",
        )
    rubric = read_text_argument(rubric)
    reject_file_name(rubric, field="rubric")
    gold, split = _load_items(source, db, columns), split or Split.PUBLIC
    if answers is None:
        grading, notes = None, build_judging_notes(gold, model)
    else:
        table = read_table(answers)
        grading = read_grading_spec(
            gold, table, id_column=columns.get("id"), answer_column=answer, grades=grades, use_reference=reference
        )
        notes = build_grading_notes(gold, split, table, grading, model)
    anchor_set = None if anchors is None else requests.read_anchors(read_table(anchors))
    builder = create_request_builder(
        gold, split=split, rubric=rubric, repeats=repeats, anchors=anchor_set, grading=grading
    )
    if dry_run:
        return preview_file_run(builder, endpoint, out, max_calls=max_calls)
    if out is None:
        raise InvalidInputError(msg("Specify the run file to write with {out}.", out=param("out")), field="out")
    return run_to_file(gold, builder, endpoint, out, max_calls=max_calls, notes=notes, progress=progress)


@validate_arguments
def judge_audit(
    source: Source | GoldSet,
    verdicts: Source | None = None,
    /,
    *,
    split: str | None = None,
    verdict: Sequence[str] | None = None,
    swapped: Sequence[str] | None = None,
    swapped_names: str | None = None,
    model: str | None = None,
    base_language: str | None = None,
    target: float = DEFAULT_TARGET_KAPPA,
    db: DatabaseInput = None,
    **columns: Unpack[GoldTableOptions],
) -> JudgeAudit:
    """Audit a judge's saved verdicts against the gold labels. If `verdicts` is None, `source` holds both.

    `verdict` and `swapped` name the columns for the original and the swapped order, one for each repeat. `split` is
    `public` (the default), `holdout` or `all`.
    """
    columns = validate_options(load_gold, columns)
    reserved_columns = []
    if verdicts is None:
        source = table = read_table(
            _require_table_source(source), encoding=columns.get("encoding"), sheet=columns.get("sheet")
        )
        reserved_columns = [find_column(table, "gold", columns.get("gold"), fallbacks=("label",))]
    else:
        table = read_table(verdicts)
    gold = select_labeled_items(select_split(load_gold(source, db=db, **columns), split or Split.PUBLIC))
    if gold.kind is not TaskKind.PAIRWISE and has_both_orders(table, swapped):
        gold = pairwise_audit.convert_to_pairwise(gold)
    id_column = columns.get("id") if verdicts is None or columns.get("id") in table.header else None
    aligned_verdicts = read_verdicts(
        table, gold, id=id_column, verdict=verdict, swapped=swapped, model=model, reserved_columns=reserved_columns
    )
    return audit_verdicts(
        gold, aligned_verdicts, target=target, base_language=base_language, swapped_names=swapped_names
    )


def _load_items(source: Source | GoldSet, db: DatabaseInput, columns: GoldTableOptions) -> GoldSet:
    """Load the items to judge. Gold labels are optional, but a table's gold column defines its label set."""
    load_source = partial(
        load_gold, load_file(source) if isinstance(source, str) and source == "-" else source, db=db, **columns
    )
    gold = load_source(need_gold=False)
    has_labels = any(normalize_heading(name) in SYNONYMS["label"] for name in gold.metadata_names)
    return (
        load_source()
        if has_labels and not (gold.manifest or gold.has_column("gold") or columns.get("labels"))
        else gold
    )


def _require_table_source(source: Source | GoldSet) -> Source:
    if isinstance(source, GoldSet) or find_release_reference(source):
        raise InvalidInputError(
            msg("A file of verdicts is required, unless the gold table itself contains them."), field="file"
        )
    return source

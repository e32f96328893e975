"""Judge runs that are written to a file, and the inputs for grading another model's answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from goldset.datasets.gold_set import GoldSet
from goldset.domain.enums import TaskKind
from goldset.domain.labels import make_labels
from goldset.domain.reporting import Progress
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg, nmsg, param
from goldset.judging.requests import GradingSpec, RequestBuilder, list_model_names, read_answers, select_split
from goldset.judging.runner import (
    CallPreview,
    JudgeRunSummary,
    ModelRunner,
    RunSummaryBuilder,
    build_vendor_notes,
    preview_calls,
    run_pending_calls,
)
from goldset.predictors.endpoint import Endpoint
from goldset.predictors.run_file import RunFile
from goldset.scoring.predictions import require_complete_run
from goldset.tabular.table import Table


@dataclass(frozen=True)
class JudgeRun(JudgeRunSummary):
    """The totals of a judge run, with the path of its file."""

    out: str = ""
    calls_made: int = 0  # by this invocation


def run_to_file(
    gold: GoldSet,
    builder: RequestBuilder,
    endpoint: Endpoint,
    out: str | PathLike[str],
    *,
    max_calls: int | None,
    notes: Sequence[str],
    progress: Progress,
) -> JudgeRun:
    """Send the calls that have no reply in the file `out`, and rewrite it, even if the run is interrupted."""
    run_file = _create_run_file(builder, endpoint, out)
    summary_builder = RunSummaryBuilder(builder, endpoint)
    with run_file.acquire_lock():
        runner = ModelRunner(
            endpoint, run_file.read_replies(), lambda call, reply: run_file.append_reply(call.key, reply), max_calls
        )
        preview = _preview_resumed_run(builder, runner, run_file.path)
        try:
            run_pending_calls(builder, runner, preview, progress)
        finally:
            if runner.replies:
                run_file.write_records(summary_builder.iter_records(runner.replies))
    summary = summary_builder.build_summary(_get_values_by_id(gold, "group") if builder.grading else None, notes)
    return JudgeRun(**vars(summary), out=str(out), calls_made=runner.call_count)


def preview_file_run(
    builder: RequestBuilder, endpoint: Endpoint, out: str | PathLike[str] | None, *, max_calls: int | None
) -> CallPreview:
    """Count the calls that `run_to_file` would send, allowing for the replies in `out` if it is given."""
    replies = {} if out is None else _create_run_file(builder, endpoint, out).read_replies()
    return _preview_resumed_run(builder, ModelRunner(endpoint, replies, max_calls=max_calls), out)


def read_grading_spec(
    gold: GoldSet,
    table: Table,
    *,
    id_column: str | None,
    answer_column: str | None,
    grades: Sequence[str] | None,
    use_reference: bool,
) -> GradingSpec:
    """Read the answers to grade from `table`. With `use_reference`, the gold rationales are sent as references."""
    require_complete_run(table)
    answers = read_answers(table, set(gold.ids.to_pylist()), id=id_column, answer=answer_column)
    scale = make_labels(TaskKind.RATING, grades)
    return GradingSpec(answers, scale, _get_public_rationales(gold) if use_reference else None)


def build_grading_notes(gold: GoldSet, split: str, table: Table, grading: GradingSpec, judge: str) -> list[str]:
    """Return warnings about answers from the judge's own vendor, and about items that have no answer."""
    notes = build_vendor_notes(judge, list_model_names(table))
    if ungraded_count := len(set(select_split(gold, split).ids.to_pylist()) - grading.answers.keys()):
        note = nmsg(
            "{n:,} gold item has no answer to grade, and is not in the mean.",
            "{n:,} gold items have no answer to grade, and are not in the mean.",
            ungraded_count,
        )
        notes.append(note)
    return notes


def build_judging_notes(gold: GoldSet, judge: str) -> list[str]:
    """Return a warning if a model that wrote one of the gold set's answers has the same vendor as `judge`."""
    columns = (gold.read_column(name) for name in ("model_a", "model_b") if gold.has_column(name))
    return build_vendor_notes(judge, (model for column in columns for model in column.unique().to_pylist()))


def _create_run_file(builder: RequestBuilder, endpoint: Endpoint, out: str | PathLike[str]) -> RunFile:
    return RunFile(Path(out), endpoint.model, builder.prompt.compute_hash(endpoint))


def _preview_resumed_run(builder: RequestBuilder, runner: ModelRunner, out: object) -> CallPreview:
    """Preview the run, and raise an error if the run file holds replies that the run would not request."""
    preview = preview_calls(builder, runner)
    if unrelated_count := sum(reply.is_paid for reply in runner.replies.values()) - preview.calls_saved:
        raise ConflictError(
            nmsg(
                "{path} has {n:,} reply for other items, answers or repeats. "
                "Use the {split} that created it, or specify another file with {out}.",
                "{path} has {n:,} replies for other items, answers or repeats. "
                "Use the {split} that created it, or specify another file with {out}.",
                unrelated_count,
                path=str(out),
                split=param("split"),
                out=param("out"),
            ),
            field="out",
        )
    return preview


def _get_values_by_id(gold: GoldSet, column: str) -> dict[str, Any]:
    return dict(zip(gold.ids.to_pylist(), gold.read_column(column).to_pylist(), strict=True))


def _get_public_rationales(gold: GoldSet) -> dict[str, str]:
    """Return the gold rationales by item id. The holdout's rationales are never included."""
    values = _get_values_by_id(gold.filter_items(~gold.holdout), "rationale")
    rationales = {item_id: text for item_id, text in values.items() if text}
    if not rationales:
        message = msg("{name} has no rationales to send as references.", name=gold.name)
        raise InvalidInputError(message, field="reference")
    return rationales

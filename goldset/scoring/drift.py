"""Decomposes the change in a metric between two runs into four steps: three from the gold set, one from the model."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldset.domain.fields import CONTENT_COLUMN_NAMES
from goldset.domain.metrics import describe_metric, format_metric
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.scoring.aligned_run import (
    NO_ANSWER,
    AlignedRun,
    ClassificationOutcomes,
    MetricDict,
    Outcomes,
    RankingOutcomes,
    RegressionOutcomes,
    RowIndices,
)
from goldset.scoring.comparison import compute_differences
from goldset.scoring.reports import describe_gold_set
from goldset.scoring.results import DriftReport
from goldset.serialization import decode_json
from goldset.stats.estimate import Estimate, Statistic, Undefined
from goldset.stats.intervals import SIGNIFICANCE_LEVEL
from goldset.tabular.arrays import combine_chunks, fill_null, to_arrow, to_numpy, to_string_array


def compute_drift(old: AlignedRun, new: AlignedRun) -> DriftReport:
    """Drop the removed items, relabel the rest, change the model, then add the new items, measuring each step."""
    if (old.gold.kind, bool(old.gold.labels.positive)) != (new.gold.kind, bool(new.gold.labels.positive)):
        raise InvalidInputError(
            msg(
                "{old} and {new} must have the same task type, and positive labels in both or in neither.",
                old=old.gold.name,
                new=new.gold.name,
            )
        )
    old_rows, new_rows = _find_shared_rows(old, new)
    if not len(old_rows):
        raise InvalidInputError(msg("{old} and {new} have no item in common.", old=old.gold.name, new=new.gold.name))
    old_shared, new_shared = old.outcomes.take_rows(old_rows), new.outcomes.take_rows(new_rows)
    regraded, relabelled_count = _score_old_run_on_new_gold(old, new, old_rows, new_rows)
    names = _list_metric_names(new_shared)
    stages = [
        _compute_stage_metrics(outcomes, names)
        for outcomes in (old.outcomes, old_shared, regraded, new_shared, new.outcomes)
    ]
    model_differences = compute_differences(regraded, new_shared, names)
    changes = {name: _compute_steps([stage[name] for stage in stages], model_differences[name]) for name in names}
    return DriftReport(
        before=old.run.name,
        after=new.run.name,
        gold_before=describe_gold_set(old.gold, old.holdout),
        gold=describe_gold_set(new.gold, new.holdout),
        summary=_summarize_drift(names[0], changes[names[0]]),
        shared=len(old_rows),
        removed=len(old.present) - len(old_rows),
        relabelled=relabelled_count,
        added=len(new.present) - len(new_rows),
        changes=changes,
    )


def _find_shared_rows(old: AlignedRun, new: AlignedRun) -> tuple[RowIndices, RowIndices]:
    """Return the rows in `old` and in `new` of the shared items. An item whose content changed is not shared."""
    old_indices = to_numpy(pc.index_in(_get_unit_ids(new), value_set=_get_unit_ids(old)), null=-1).astype(np.int64)
    new_rows = np.flatnonzero(old_indices >= 0)
    old_rows = old_indices[new_rows]
    for name in () if isinstance(new.outcomes, RankingOutcomes) else (*CONTENT_COLUMN_NAMES, "fields"):
        if old.gold.has_column(name) and new.gold.has_column(name):
            old_values, new_values = (
                fill_null(combine_chunks(aligned_run.gold.read_column(name)), "").take(to_arrow(rows))
                for aligned_run, rows in ((old, old_rows), (new, new_rows))
            )
            is_unchanged = to_numpy(pc.equal(old_values, new_values))
            if name == "fields":  # the order of keys differs between a release and a table
                is_unchanged = is_unchanged.copy()
                for index in np.flatnonzero(~is_unchanged).tolist():
                    old_data, new_data = (decode_json(cell[index].as_py() or "{}") for cell in (old_values, new_values))
                    is_unchanged[index] = old_data == new_data
            old_rows, new_rows = old_rows[is_unchanged], new_rows[is_unchanged]
    return old_rows, new_rows


def _get_unit_ids(aligned_run: AlignedRun) -> pa.Array:
    return (
        to_string_array(aligned_run.retrieval.queries)
        if isinstance(aligned_run.outcomes, RankingOutcomes)
        else aligned_run.gold.ids
    )


def _score_old_run_on_new_gold(
    old: AlignedRun, new: AlignedRun, old_rows: RowIndices, new_rows: RowIndices
) -> tuple[Outcomes, int]:
    """Return the old run's outcomes against the new gold, and the number of shared items that were relabelled."""
    old_shared, new_shared = old.outcomes.take_rows(old_rows), new.outcomes.take_rows(new_rows)
    if isinstance(old_shared, RankingOutcomes) or isinstance(new_shared, RankingOutcomes):
        queries = (new.retrieval.queries[row] for row in new_rows)
        relabelled_count = sum(old.judgements[query] != new.judgements[query] for query in queries)
        return replace(new, run=old.run).outcomes.take_rows(new_rows), relabelled_count
    codes = _map_label_codes(old, new)
    relabelled_count = int((codes[old.gold.gold[old_rows]] != new.gold.gold[new_rows]).sum())
    if isinstance(old_shared, RegressionOutcomes) and (mapped_codes := np.flatnonzero(codes >= 0)).size:
        # Renaming a numeric label to a word shifts the entire scale: 1 to 5 becomes 0 to 4.
        shift = new.gold.labels.values[codes[mapped_codes[0]]] - old.gold.labels.values[mapped_codes[0]]
        return replace(new_shared, predicted=old_shared.predicted + shift), relabelled_count
    is_multiclass = isinstance(old_shared, ClassificationOutcomes) and old_shared.names is not None
    return replace(
        new_shared, predicted=codes[old_shared.predicted] if is_multiclass else old_shared.predicted
    ), relabelled_count


def _map_label_codes(old: AlignedRun, new: AlignedRun) -> RowIndices:
    """Return each old label's new code. A renamed label keeps its index. The last element is for no answer."""
    old_labels, new_labels = old.gold.labels, new.gold.labels
    renamed = {code for code, name in enumerate(new_labels.names) if old_labels.find_code(name) is None}
    candidates = [
        (new_labels.find_code(name), code if code in renamed else NO_ANSWER)
        for code, name in enumerate(old_labels.names)
    ]
    return np.array([*(fallback_code if code is None else code for code, fallback_code in candidates), NO_ANSWER])


def _list_metric_names(outcomes: Outcomes) -> list[str]:
    if isinstance(outcomes, ClassificationOutcomes):
        return ["mcc", "recall", "fpr", "precision", "f1"] if outcomes.names is None else ["mcc", "kappa", "macro_f1"]
    return ["ndcg@10", "map", "mrr"] if isinstance(outcomes, RankingOutcomes) else ["mae"]


def _compute_stage_metrics(outcomes: Outcomes, names: list[str]) -> MetricDict:
    if isinstance(outcomes, ClassificationOutcomes):
        return outcomes.confusion.estimate_metrics({name: outcomes.metric_definitions[name] for name in names})
    return outcomes.compute_slice_metrics()


def _compute_steps(stages: list[Statistic], model_difference: Statistic) -> MetricDict:
    steps: MetricDict = {}
    for name, start, end in zip(("removed", "relabelled", "model", "added"), stages, stages[1:], strict=False):
        if isinstance(start, Undefined) or isinstance(end, Undefined):
            steps[name] = start if isinstance(start, Undefined) else end
        elif name == "model" and model_difference.low is not None and model_difference.high is not None:
            change = Estimate.from_interval(
                end.value - start.value,
                (model_difference.low, model_difference.high),
                model_difference.n,
                model_difference.method or "",
            )
            steps[name] = replace(change, p_value=model_difference.p_value)
        else:
            reason = msg("It is a fact about this set, so it has no interval.")
            steps[name] = Estimate.from_value(
                end.value - start.value, end.n, (name == "model" and model_difference.reason) or reason
            )
    return {"before": stages[0], **steps, "after": stages[-1]}


def _summarize_drift(name: str, steps: MetricDict) -> str:
    before, after, model = (steps[step].value for step in ("before", "after", "model"))
    if before is None or after is None or model is None:
        reason = next(step_value.reason for step_value in steps.values() if step_value.value is None)
        return msg("The change cannot be split. {reason}", reason=reason)
    p_value = steps["model"].p_value
    if not model:
        conclusion = msg("The model scores the same on the items that both share.")
    elif p_value is None or p_value >= SIGNIFICANCE_LEVEL:
        conclusion = msg("The model's part could be chance.")
    else:
        conclusion = msg("The model's part is beyond chance.")
    return msg(
        "{metric} went from {before} to {after}: {model:+.3f} from the model and {gold:+.3f} from the gold. {verdict}",
        metric=describe_metric(name).caption,
        before=format_metric(name, before),
        after=format_metric(name, after),
        model=model,
        gold=round(after - before - model, 9) + 0.0,
        verdict=conclusion,
    )

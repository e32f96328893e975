"""Parses and evaluates gates. A gate that cannot be evaluated fails."""

import difflib
import math
import operator
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from goldset.domain import metrics
from goldset.domain.enums import Category, Split
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text, validate_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.scoring.options import ReportOptions
from goldset.scoring.results import CLAUSE_SCOPE_PREFIX, GateResult, PairwiseComparison, ScoreReport
from goldset.stats.estimate import Estimate, Statistic, Undefined
from goldset.tabular.cells import parse_number

_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_GATE_PATTERN = re.compile(
    r"(?:(?P<scope>.+?)\.)??(?P<metric>f\d+\.\d+|[^.<>=]+?)(?:\.(?P<end>low|high|value))?\s*(?P<sign>[<>]=?)\s*"
    r"(?:(?P<baseline>baseline)\s*(?P<margin>[+-].+)?|(?P<limit>.+))"
)
_COUNT_NAMES = ("missing", "unparsed", "extra", "items", "tp", "fn", "fp", "tn")
_SCOPES = (*Category, "clean", "contaminated")
_MAX_ACCEPTANCE_GATES = 50
_MAX_GATE_LENGTH = 500
_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Gate:
    """A parsed gate. If `is_relative`, `limit` is a margin that is added to the baseline run's value."""

    text: str
    scope: str
    metric: str
    bound: str
    operator: str
    limit: float
    is_relative: bool
    is_holdout_only: bool  # it starts with `holdout.`


@dataclass(frozen=True)
class GateBaseline:
    report: ScoreReport
    pair: PairwiseComparison  # its differences are the run's metrics minus the baseline's


def parse_gates(texts: Sequence[str]) -> list[Gate]:
    return [_parse_gate(text) for text in texts]


def resolve_split(options: ReportOptions) -> Split:
    """Return the option `split` or, if it is unset, `all` where a gate starts with `holdout.` and else `public`."""
    holdout_gate = next((gate for gate in parse_gates(options.get("gates", ())) if gate.is_holdout_only), None)
    if (split := options.get("split")) is None:
        return Split.PUBLIC if holdout_gate is None else Split.ALL
    parsed = Split.parse(split, field="split")
    if parsed is Split.PUBLIC and holdout_gate is not None:
        message = msg("The gate {text!r} needs split 'holdout' or 'all'; got 'public'.", text=holdout_gate.text[:100])
        raise InvalidInputError(message, field="split")
    return parsed


def validate_acceptance_gates(texts: Sequence[str], labels: Sequence[str]) -> None:
    """Raise `InvalidInputError` for a gate that no holdout submission could pass."""
    try:
        if len(texts) > _MAX_ACCEPTANCE_GATES:
            raise InvalidInputError(
                msg(
                    "A project has at most {most} acceptance gates; got {n:,}.",
                    most=_MAX_ACCEPTANCE_GATES,
                    n=len(texts),
                )
            )
        scopes = [*_SCOPES, *map(normalize_text, labels)]
        for gate in parse_gates(texts):
            validate_text(gate.text, limit=_MAX_GATE_LENGTH, field="acceptance_gates")
            if gate.is_relative:
                raise _make_gate_error(gate.text, msg("An acceptance gate has no baseline run."))
            if gate.scope and gate.scope not in scopes and ":" not in gate.scope:
                raise _make_unknown_name_error(gate.text, gate.scope, scopes)
    except InvalidInputError as error:
        raise InvalidInputError(error.message, field="acceptance_gates") from None


def evaluate_gates(
    reports: Sequence[ScoreReport], texts: Sequence[str], baselines: Sequence[GateBaseline] = ()
) -> list[GateResult]:
    """Return one result for each gate. `reports` and any `baselines` have one element for each scored split.

    A gate must hold on every split, unless it starts with `holdout.`.
    """
    gates, headline = parse_gates(texts), reports[0].headline
    if baselines and not any(gate.is_relative for gate in gates):
        comparator = ">=" if metrics.describe_metric(headline).higher_is_better else "<="
        gates.append(_parse_gate(f"{headline}{comparator}baseline"))
    results = []
    for gate in gates:
        _validate_scope(gate, reports)
        by_split = {
            Split.HOLDOUT if report.gold.holdout else Split.PUBLIC: _require_ratings(
                _evaluate_gate(gate, report, baseline), report, gates
            )
            for report, baseline in zip_longest(reports, baselines)
            if report.gold.holdout or not gate.is_holdout_only
        }
        results.append(_merge_split_results(gate, by_split))
    return results


def _require_ratings(result: GateResult, report: ScoreReport, gates: Sequence[Gate]) -> GateResult:
    """Fail a passing `result` if the run left items unrated and no gate on this split limits `answer_rate`."""
    unrated_count = (report.missing or 0) + (report.unparsed or 0)
    has_answer_rate_gate = any(
        gate.metric == "answer_rate" and (report.gold.holdout or not gate.is_holdout_only) for gate in gates
    )
    if (
        not get_task_type(report.gold.kind).is_regression
        or not unrated_count
        or has_answer_rate_gate
        or not result.passed
    ):
        return result
    reason = msg(
        "Items with no rating: {n:,}. They have no error to count, so add a gate on answer_rate.", n=unrated_count
    )
    return replace(result, passed=False, why=reason)


def _merge_split_results(gate: Gate, by_split: Mapping[Split, GateResult]) -> GateResult:
    """Return one result for `gate`, with the value of the first split that fails, or else of the public split."""
    if not by_split:
        return GateResult(gate.text, False, None, msg("It cannot be checked: the gold set has no holdout."))
    decisive = min(by_split.values(), key=lambda result: result.passed)
    if len(by_split) == 1:
        return decisive
    public, holdout = by_split[Split.PUBLIC].why, by_split[Split.HOLDOUT].why
    return replace(decisive, why=msg("Public split: {public} Holdout: {holdout}", public=public, holdout=holdout))


def _parse_gate(text: str) -> Gate:
    normalized = (
        unicodedata.normalize("NFKC", text[:_MAX_GATE_LENGTH]).replace("≥", ">=").replace("≤", "<=").replace("≧", ">=")
    )
    gate_match = _GATE_PATTERN.fullmatch(normalize_text(normalized.replace("≦", "<=")))
    limit = (
        parse_number((gate_match["limit"] or gate_match["margin"] or "0").replace(" ", "")) if gate_match else math.nan
    )
    if gate_match is None or math.isnan(limit):
        raise _make_gate_error(text, msg("Write it like 'recall>=0.9' or 'trap.fpr.high<=0.1', in quotes."))
    name = gate_match["metric"].strip()
    metric_info = metrics.find_metric_info(name)
    if metric_info is None and name not in _COUNT_NAMES:
        raise _make_unknown_name_error(
            text, name, [*metrics.METRIC_NAMES, *_COUNT_NAMES, "macro_f1", "p@10", "ndcg@10"]
        )
    if metric_info and metric_info.is_bounded and limit > 1:
        raise _make_gate_error(text, msg("{name} is never above 1. Write 0.9 or 90%.", name=name))
    scope, bound = gate_match["scope"] or "", gate_match["end"] or "value"
    prefix, _, holdout_scope = scope.partition(".")
    is_holdout_only = prefix == Split.HOLDOUT
    scope = holdout_scope if is_holdout_only else scope
    return Gate(
        text.strip(), scope, name, bound, gate_match["sign"], limit, bool(gate_match["baseline"]), is_holdout_only
    )


def _evaluate_gate(gate: Gate, report: ScoreReport, baseline: GateBaseline | None) -> GateResult:
    statistic, limit = _get_statistic(gate, report), gate.limit
    if gate.is_relative:
        if baseline is None:
            raise _make_gate_error(gate.text, msg("Name the baseline run with {baseline}.", baseline=param("baseline")))
        if gate.bound != "value":
            return _compare_to_limit(
                gate, _get_baseline_difference(gate, baseline), limit, msg("Its difference from the baseline")
            )
        baseline_statistic = _get_statistic(gate, baseline.report)
        if baseline_statistic.value is None:
            return GateResult(
                gate.text, False, None, msg("The baseline has no value. {reason}", reason=baseline_statistic.reason)
            )
        limit += baseline_statistic.value
    return _compare_to_limit(gate, statistic, limit, metrics.describe_metric(gate.metric).caption)


def _compare_to_limit(gate: Gate, statistic: Statistic, limit: float, name: str) -> GateResult:
    value: float | None = getattr(statistic, gate.bound)
    if value is None:
        return GateResult(gate.text, False, None, msg("It cannot be checked. {reason}", reason=statistic.reason))
    passed = _OPERATORS[gate.operator](limit if abs(value - limit) < _TOLERANCE else value, limit)
    bound_names = {"low": msg("{name} at the low end", name=name), "high": msg("{name} at the high end", name=name)}
    digits = next((digits for digits in range(4, 13) if f"{value:.{digits}g}" != f"{limit:.{digits}g}"), 4)
    reason = msg(
        "{name} is {value}, and must be {sign} {limit}.",
        name=bound_names.get(gate.bound, name),
        value=f"{value:.{digits}g}",
        sign=gate.operator,
        limit=f"{limit:.{digits}g}",
    )
    return GateResult(gate.text, passed, value, reason)


def _validate_scope(gate: Gate, reports: Sequence[ScoreReport]) -> None:
    """Raise if no split has the gate's scope. A scope that only one split has is valid, and fails on the other."""
    scopes = [normalize_text(name) for report in reports for name, _ in report.iter_scopes()]
    if gate.scope not in (*scopes, *_SCOPES, *map(normalize_text, reports[0].gold.labels)):
        raise _make_unknown_name_error(gate.text, gate.scope, [*filter(None, scopes), *_SCOPES, Split.HOLDOUT.value])


def _get_statistic(gate: Gate, report: ScoreReport) -> Statistic:
    scopes = {normalize_text(name): scope_metrics for name, scope_metrics in report.iter_scopes()}
    if gate.scope not in scopes:
        return Undefined(msg("The report has no metric for {name}.", name=gate.scope))
    counts = _get_counts(gate.scope, report)
    if gate.metric in counts:
        return Estimate.from_value(counts[gate.metric], report.items, msg("A count has no interval."))
    absent = Undefined(msg("The report has no metric for {name}.", name=gate.metric))
    return scopes[gate.scope].get(gate.metric, absent)


def _get_counts(scope: str, report: ScoreReport) -> dict[str, int]:
    if scope_slice := {**report.categories, **report.contamination}.get(scope):
        return {"items": scope_slice.items, **(scope_slice.counts or {})}
    if clause := _index_by_clause_scope(report.per_clause).get(scope):
        return {"items": sum(clause.counts.values()), **clause.counts}
    if scope:
        return {}
    return {name: getattr(report, name) for name in _COUNT_NAMES[:4]} | dict(report.counts or {})


def _get_baseline_difference(gate: Gate, baseline: GateBaseline) -> Statistic:
    differences_by_scope = {"": baseline.pair.differences, **_index_by_clause_scope(baseline.pair.per_clause)}
    if gate.metric not in differences_by_scope.get(gate.scope, ()):
        names = ", ".join(differences_by_scope.get(gate.scope, baseline.pair.differences))
        raise _make_gate_error(gate.text, msg("Against a baseline, only these have an interval: {names}.", names=names))
    return differences_by_scope[gate.scope][gate.metric]


def _index_by_clause_scope[T](values_by_code: Mapping[str, T]) -> dict[str, T]:
    return {normalize_text(CLAUSE_SCOPE_PREFIX + code): value for code, value in values_by_code.items()}


def _make_unknown_name_error(text: str, name: str, known_names: Sequence[str]) -> InvalidInputError:
    suggestions = difflib.get_close_matches(name, known_names, cutoff=0.5) or known_names[:12]
    return _make_gate_error(
        text, msg("There is no {name!r}. Did you mean: {near}?", name=name[:80], near=", ".join(suggestions))
    )


def _make_gate_error(text: str, advice: str) -> InvalidInputError:
    return InvalidInputError(msg("{text!r} is not a gate. {advice}", text=text[:100], advice=advice), field="gates")

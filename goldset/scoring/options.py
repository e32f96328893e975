"""The scoring options, declared once.

Each key's annotation gives its type and its description. The Python API unpacks these classes, and the CLI, the JSON
API and the pages build their parameters from `list_options`. Validated options are JSON data, so that a job or a
request can carry them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from typing import Annotated, Any, TypedDict, Union, cast, get_args, get_origin, get_type_hints

from goldset.domain.arguments import validate_value
from goldset.domain.enums import Split
from goldset.errors import InvalidInputError
from goldset.i18n import msg

DEFAULT_THRESHOLD = 0.5
DEFAULT_MISTAKE_LIMIT = 1000

_COLUMN = "column"  # marks an option whose values are column names
_MAX_COST = 1e12


class TableOptions(TypedDict, total=False):
    """Options that apply to both a gold table and a file of predictions."""

    id: Annotated[str | None, "The column of item ids.", _COLUMN]
    group: Annotated[str | None, "The column of groups or queries.", _COLUMN]
    positive: Annotated[Sequence[str] | None, "The positive labels, which mean that an item is flagged."]
    clause_columns: Annotated[
        Sequence[str] | None, "A column for each clause: 1, 0 or empty, or a score in a run.", _COLUMN
    ]
    encoding: Annotated[str | None, "The files' encoding, if it is detected wrongly."]
    sheet: Annotated[str | None, "The workbooks' sheet."]


class GoldTableOptions(TableOptions, total=False):
    """Options for reading a plain table as a gold set."""

    gold: Annotated[str | None, "The gold table's column of labels.", _COLUMN]
    text: Annotated[str | None, "The gold table's column of text.", _COLUMN]
    fields: Annotated[Sequence[str] | None, "The gold table's columns of named fields, instead of one text."]
    category: Annotated[str | None, "The gold table's column of categories.", _COLUMN]
    kind: Annotated[str | None, "The gold table's task type: review, rating, relevance or pairwise."]
    labels: Annotated[Sequence[str] | None, "The gold table's labels, in order."]


class PredictionOptions(TableOptions, total=False):
    """Options for reading predictions."""

    prediction: Annotated[Sequence[str] | None, "The column of predictions: one for all runs, or one each.", _COLUMN]
    score: Annotated[Sequence[str] | None, "The column of scores; a higher score means positive.", _COLUMN]
    map: Annotated[Mapping[str, str], "The gold label or clause for each of the model's labels or categories."]
    attribute: Annotated[str | None, "The Perspective attribute to score."]
    threshold: Annotated[float | None, "Flag scores at or above this value, even if the run has labels."]
    clause_thresholds: Annotated[Mapping[str, float], "The threshold for one clause's scores, by its code."]


class ReportOptions(TypedDict, total=False):
    """Options for what is scored and reported."""

    split: Annotated[str | None, "The items to score; public by default. A `holdout.` gate implies all."]
    with_holdout: Annotated[bool, "For the owner: list the holdout's mistakes, with their texts and rationales."]
    name: Annotated[Sequence[str] | None, "The name of each run."]
    pick: Annotated[str | None, "Select a threshold for: mcc, f1, f2, cost, 'recall>=0.9' or 'fpr<=0.05'."]
    miss_cost: Annotated[float | None, "The cost of a miss."]
    false_alarm_cost: Annotated[float | None, "The cost of a false alarm."]
    live_rate: Annotated[float | None, "The prevalence of violations in production traffic."]
    beta: Annotated[float | None, "Also report the F-score at this beta."]
    cutoffs: Annotated[Sequence[int], "The rank cutoffs of retrieval metrics; 5, 10 and 100 by default."]
    by: Annotated[Sequence[str], "The gold columns to break the result down by.", _COLUMN]
    gates: Annotated[Sequence[str], "Conditions that the run must meet to pass, such as 'recall.low>=0.8'."]
    mistakes: Annotated[int | None, "The maximum number of mistakes to list; 1000 by default, or null for all."]


class ScoringOptions(PredictionOptions, ReportOptions, total=False):
    """The options for scoring against a gold set that is already loaded, such as a stored release."""

    contaminated: Annotated[Sequence[str] | None, "The ids of contaminated items, which are also scored separately."]


class ScoreFunctionOptions(GoldTableOptions, PredictionOptions, ReportOptions, total=False):
    """The options of `goldset.score`, `compare` and `drift`, which also read the gold set."""

    contaminated: Annotated[
        Sequence[str] | PathLike[str] | None, "A contamination scan's JSON, to score clean items separately."
    ]


@dataclass(frozen=True)
class OptionSpec:
    """One option, as an interface needs it to declare a parameter."""

    name: str
    description: str
    value_type: type  # of the value or, in a container, of each element
    container: type | None  # Sequence, Mapping or None
    is_column: bool


@cache
def list_options(*option_classes: type) -> Mapping[str, OptionSpec]:
    """Return the options of the TypedDicts `option_classes` by name, in declaration order."""
    specs = {}
    for option_class in option_classes:
        for name, annotation in get_type_hints(option_class, include_extras=True).items():
            hint, description, *markers = get_args(annotation)
            hint = get_args(hint)[0] if get_origin(hint) is Union else hint
            container = get_origin(hint)
            value_type = get_args(hint)[-1] if container else hint
            specs[name] = OptionSpec(name, description, value_type, container, _COLUMN in markers)
    return specs


def validate_scoring_options(options: Mapping[str, Any]) -> ScoringOptions:
    """Return `options` without the unset ones, and with a single value coerced to a list where a list is declared.

    None means unset, except for `mistakes`.

    Raises:
        InvalidInputError: For a wrong type, or a value out of range.
    """
    hints = get_type_hints(ScoringOptions)
    options = drop_unset_options(options)
    validated = cast(ScoringOptions, {name: validate_value(name, options[name], hints[name]) for name in options})
    _validate_ranges(validated)
    return validated


def drop_unset_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` without None and empty tuples, which the CLI passes for omitted options."""
    return {
        name: value
        for name, value in options.items()
        if name == "mistakes" or not (value is None or (isinstance(value, tuple) and not value))
    }


def _validate_ranges(options: ScoringOptions) -> None:
    if (split := options.get("split")) is not None:
        Split.parse(split, field="split")
    clause_thresholds = [("clause_thresholds", value) for value in options.get("clause_thresholds", {}).values()]
    for name, threshold in (("threshold", options.get("threshold")), *clause_thresholds):
        if threshold is not None and not math.isfinite(threshold):
            message = msg("The threshold must be a finite number; got {value}.", value=str(threshold))
            raise InvalidInputError(message, field=name)
    if (live_rate := options.get("live_rate")) is not None and not 0 < live_rate < 1:
        message = msg("The prevalence must be above 0% and below 100%; got {value}.", value=f"{100 * live_rate:g}%")
        raise InvalidInputError(message, field="live_rate")
    if (beta := options.get("beta")) is not None and not 0.01 <= beta <= 100:
        raise InvalidInputError(msg("Beta must be from 0.01 to 100; got {value}.", value=str(beta)), field="beta")
    for cutoff in options.get("cutoffs", ()):
        if not 1 <= cutoff <= 100_000:
            message = msg("A cutoff must be from 1 to 100,000; got {value}.", value=str(cutoff))
            raise InvalidInputError(message, field="cutoffs")
    for name, cost in (("miss_cost", options.get("miss_cost")), ("false_alarm_cost", options.get("false_alarm_cost"))):
        if cost is not None and not 0 < cost < _MAX_COST:
            message = msg("A cost must be above 0 and below {limit:g}; got {value}.", limit=_MAX_COST, value=str(cost))
            raise InvalidInputError(message, field=name)


def get_costs(options: ScoringOptions) -> tuple[float, float] | None:
    """Return the costs of a miss and of a false alarm, or None if neither is set. One that is not set is 1."""
    miss_cost, false_alarm_cost = options.get("miss_cost"), options.get("false_alarm_cost")
    if miss_cost is None and false_alarm_cost is None:
        return None
    return miss_cost or 1.0, false_alarm_cost or 1.0


def parse_label_map(lines: Sequence[str]) -> dict[str, str]:
    """Parse `MODEL_LABEL=GOLD_LABEL` pairs. One element of `lines` may hold several, separated by commas."""
    label_map = {}
    for line in lines:
        for pair in filter(str.strip, line.split(",") if line.count("=") > 1 else [line]):
            model_label, separator, gold_label = pair.replace("＝", "=").rpartition("=")
            if not (separator and model_label.strip() and gold_label.strip()):
                message = msg(
                    "A label mapping must be MODEL_LABEL=GOLD_LABEL, such as unsafe=NG; got {text!r}.", text=pair[:80]
                )
                raise InvalidInputError(message, field="map")
            label_map[model_label.strip()] = gold_label.strip()
    return label_map

"""A project's labels. A label's code is its index in the list, so renaming a label changes no stored annotation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from goldset.domain.enums import TaskKind
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text, validate_name
from goldset.errors import InvalidInputError
from goldset.i18n import msg

# The codes of a pairwise project's labels, independent of their names.
ANSWER_A, ANSWER_B, TIE = range(3)
_NUMBER_PATTERN = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,2})?")


@dataclass(frozen=True)
class LabelSet:
    """The ordered label names, and the positive ones, which mean that an item is flagged."""

    names: tuple[str, ...]
    positive: tuple[str, ...] = ()

    @cached_property
    def positive_codes(self) -> frozenset[int]:
        return frozenset(self.names.index(name) for name in self.positive)

    @cached_property
    def values(self) -> tuple[float, ...]:
        """Each label's numeric value: its name as a number if every name is numeric, otherwise its index."""
        return tuple(
            (_parse_number(name) or 0.0) if self.is_numeric else float(index) for index, name in enumerate(self.names)
        )

    @cached_property
    def is_numeric(self) -> bool:
        return all(_parse_number(name) is not None for name in self.names)

    @cached_property
    def _codes_by_name(self) -> dict[str, int]:
        return {normalize_text(name): code for code, name in enumerate(self.names)}

    def find_code(self, text: str) -> int | None:
        """Return the code of the label `text`, or None. Case and width are ignored, and `3.0` matches `3`."""
        code = self._codes_by_name.get(normalize_text(text))
        if code is not None or (number := _parse_number(text)) is None:
            return code
        matching_codes = [code for code, name in enumerate(self.names) if _parse_number(name) == number]
        return matching_codes[0] if len(matching_codes) == 1 else None

    def get_code(self, text: str, *, field: str = "label") -> int:
        """Return the code of the label that `text` names, or raise `InvalidInputError` for `field`."""
        code = self.find_code(text)
        if code is None:
            raise InvalidInputError(self.describe_unknown_label(text), field=field)
        return code

    def describe_unknown_label(self, text: str) -> str:
        choices = ", ".join(self.names)
        return msg("{text!r} is not a label here. Choose one of: {choices}.", text=text[:80], choices=choices)

    def get_name(self, code: int | None) -> str | None:
        return None if code is None else self.names[code]


def make_labels(kind: TaskKind, names: Sequence[str] | None = None, positive: Sequence[str] | None = None) -> LabelSet:
    """Validate label names and return them as a `LabelSet`.

    `names` defaults to the labels of `kind`. In a review project, `positive` defaults to `NG` if that is a label.
    """
    task_type = get_task_type(kind)
    valid_names = tuple(
        validate_name(name, field="labels") for name in (task_type.default_labels if names is None else names)
    )
    if not 2 <= len(valid_names) <= task_type.max_label_count:
        message = msg(
            "A {kind} project must have between 2 and {limit} labels; got {count:,}.",
            kind=kind.value,
            limit=task_type.max_label_count,
            count=len(valid_names),
        )
        raise InvalidInputError(message, field="labels")
    normalized_names = [normalize_text(name) for name in valid_names]
    for index, name in enumerate(valid_names):
        if normalized_names[index] in normalized_names[:index]:
            message = msg("Labels must differ in more than case or width; got {name!r} twice.", name=name)
            raise InvalidInputError(message, field="labels")
    if positive is None and task_type.allows_positive_labels:
        positive = get_default_positive(valid_names)
    positive_codes = {LabelSet(valid_names).get_code(name, field="positive") for name in positive or ()}
    if positive_codes and not task_type.allows_positive_labels:
        raise InvalidInputError(
            msg("Only a review project can have positive labels; got a {kind} project.", kind=kind.value),
            field="positive",
        )
    if len(positive_codes) == len(valid_names):
        raise InvalidInputError(
            msg("At least one label must not be positive; got all of: {names}.", names=", ".join(valid_names)),
            field="positive",
        )
    return LabelSet(valid_names, tuple(valid_names[code] for code in sorted(positive_codes)))


def get_default_positive(names: Sequence[str]) -> list[str]:
    """Return the default positive labels: `NG`, if it is one of `names`."""
    return ["NG"] if LabelSet(tuple(names)).find_code("NG") is not None else []


def _parse_number(text: str) -> float | None:
    normalized_text = normalize_text(text).replace("\N{MINUS SIGN}", "-")
    return float(normalized_text) if _NUMBER_PATTERN.fullmatch(normalized_text) else None


def unswap_code(code: int | None) -> int | None:
    """Convert a verdict on a swapped pair from the position that won to the answer that won."""
    return {ANSWER_A: ANSWER_B, ANSWER_B: ANSWER_A}.get(code, code) if code is not None else None

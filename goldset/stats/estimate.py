"""The result types of every statistic: a value with its interval, or the reason why it is undefined."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NotRequired, Self, TypedDict, cast

from goldset.i18n import msg

Bounds = tuple[float, float]

UNBOUNDED: Bounds = (-math.inf, math.inf)
NON_NEGATIVE: Bounds = (0.0, math.inf)
UNIT_RANGE: Bounds = (0.0, 1.0)
SIGNED_UNIT_RANGE: Bounds = (-1.0, 1.0)


class EstimateDict(TypedDict):
    value: float
    low: float | None
    high: float | None
    n: int
    method: NotRequired[str]
    reason: NotRequired[str]
    warning: NotRequired[str]
    p_value: NotRequired[float]


class UndefinedDict(TypedDict):
    value: None
    reason: str


@dataclass(frozen=True)
class Estimate:
    """A value from `n` items and its 95% interval. Where the interval is missing, `reason` says why."""

    value: float
    low: float | None
    high: float | None
    n: int
    method: str | None = None
    reason: str | None = None
    warning: str | None = None
    p_value: float | None = None

    @classmethod
    def from_interval(cls, value: float, interval: Bounds, n: int, method: str, bounds: Bounds = UNBOUNDED) -> Self:
        """Build an estimate whose interval is clipped to `bounds` and extended to contain `value`."""
        value, low, high = (min(max(float(number), bounds[0]), bounds[1]) for number in (value, *interval))
        return cls(value, min(low, value), max(high, value), int(n), method)

    @classmethod
    def from_value(cls, value: float, n: int, reason: str) -> Self:
        """Build an estimate that has no interval, for the given `reason`."""
        return cls(float(value), None, None, int(n), reason=reason)

    def format_interval(self, format_number: Callable[[float], str]) -> str:
        """Return the value as plain text, followed by its interval or the reason why it has none."""
        interval = (
            self.reason
            if self.low is None or self.high is None
            else f"{format_number(self.low)} to {format_number(self.high)}"
        )
        return f"{format_number(self.value)} ({interval})"

    def to_dict(self) -> EstimateDict:
        optional_fields = {
            "method": self.method,
            "reason": self.reason,
            "warning": self.warning,
            "p_value": self.p_value,
        }
        present_fields = {name: value for name, value in optional_fields.items() if value is not None}
        return cast(
            EstimateDict, {"value": self.value, "low": self.low, "high": self.high, "n": self.n, **present_fields}
        )


@dataclass(frozen=True)
class Undefined:
    """A statistic that has no value. It has the attributes of an `Estimate`, so a table can hold both."""

    reason: str

    value: ClassVar[None] = None
    low: ClassVar[None] = None
    high: ClassVar[None] = None
    n: ClassVar[None] = None
    method: ClassVar[None] = None
    warning: ClassVar[None] = None
    p_value: ClassVar[None] = None

    def format_interval(self, format_number: Callable[[float], str]) -> str:
        return str(self.reason)

    def to_dict(self) -> UndefinedDict:
        return {"value": None, "reason": self.reason}


Statistic = Estimate | Undefined

NO_ITEMS = Undefined(msg("There are no items."))
NO_ANSWERS = Undefined(msg("No item has a usable prediction."))

"""A project's settings, other than its labels and quorum."""

from dataclasses import dataclass, replace
from typing import Any, Self

from goldset.domain import limits
from goldset.domain.arguments import check_range, validate_options
from goldset.domain.distribution import CategoryDistribution, make_distribution
from goldset.domain.text import validate_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg


@dataclass(frozen=True)
class ProjectSettings:
    question: str = ""  # shown above the labels on the annotation page
    descriptions: tuple[str, ...] = ()  # one for each label, in label order
    content_warning: str = ""
    needs_clause: bool = True  # a positive label must cite a clause, once there are any
    needs_same_clauses: bool = False  # agreeing annotators must cite the same clauses; a new project turns it on
    needs_evidence: bool = False  # a clause cited with a positive label must have an evidence span
    owner_annotates: bool = True
    shown_columns: tuple[str, ...] = ()  # the metadata that annotators see
    check_rate: float = 0.0  # the fraction of assignments that are control items
    lease_minutes: int = 15
    holdout_runs: int = 10  # the engineers' quota of holdout submissions, across all releases
    acceptance_gates: tuple[str, ...] = ()  # the gates that a holdout submission must pass
    target_size: int = 200
    mix: str = "balanced"  # see `goldset.domain.distribution`
    own_mix: tuple[int, ...] = ()

    @classmethod
    def from_dict(cls, stored_values: dict[str, Any]) -> Self:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in stored_values.items()
        }
        return cls(**values)

    def apply_changes(self, changes: dict[str, Any]) -> Self:
        """Return a validated copy with `changes` applied."""
        settings = self.from_dict({**vars(self), **validate_options(type(self), changes)})
        for name in ("question", "content_warning", "descriptions", "shown_columns"):
            validate_text("".join(getattr(settings, name)), limit=limits.RATIONALE_CHARACTERS, field=name)
        if not 0 <= settings.check_rate <= 0.5:
            raise InvalidInputError(
                msg(
                    "The rate of control items must be between 0% and 50%; got {percent:g}%.",
                    percent=100 * settings.check_rate,
                ),
                field="check_rate",
            )
        check_range(settings.lease_minutes, 1, 1440, "lease_minutes")
        check_range(settings.holdout_runs, 0, 10_000, "holdout_runs")
        check_range(settings.target_size, 1, 10**8, "target_size")
        return replace(settings, mix=settings.target_mix.preset.value)

    @property
    def target_mix(self) -> CategoryDistribution:
        return make_distribution(self.mix, self.own_mix)

    def get_label_description(self, code: int) -> str:
        return self.descriptions[code] if code < len(self.descriptions) else ""

    def build_guidance(self, instructions: str, labels: tuple[str, ...]) -> str:
        """Join the question, `instructions` and the label descriptions: what annotators read besides the clauses."""
        label_descriptions = "\n".join(
            f"- {name}: {text}" for name, text in zip(labels, self.descriptions, strict=False) if text
        )
        return "\n\n".join(filter(None, [self.question, instructions, label_descriptions]))

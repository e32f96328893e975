"""The result of one call to a language model."""

from dataclasses import dataclass

from goldset.domain.enums import LabeledEnum
from goldset.i18n import msg


class ReplyStatus(LabeledEnum):
    OK = "ok", msg("Answered")
    REFUSED = "refused", msg("Refused")
    CUT_OFF = "cut_off", msg("Cut off")
    UNREADABLE = "unreadable", msg("Unreadable")
    ERROR = "error", msg("No reply")
    PENDING = "pending", msg("Not asked yet")


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply. `raw` is its text or the error message; status `OK` means only that the text is complete."""

    status: ReplyStatus
    raw: str
    latency_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    @property
    def is_paid(self) -> bool:
        """True if the model replied, even unusably, so that the call must not be repeated."""
        return self.status is not ReplyStatus.ERROR

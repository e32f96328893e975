"""References to stored runs, such as `run:12`."""

import re

_REFERENCE_PATTERN = re.compile(r"run:([0-9]{1,18})")


def parse_run_reference(source: object) -> int | None:
    """Return 12 for `run:12`, and None for any other kind of source."""
    reference = _REFERENCE_PATTERN.fullmatch(source) if isinstance(source, str) else None
    return None if reference is None else int(reference[1])


def format_run_reference(run_id: int) -> str:
    return f"run:{run_id}"

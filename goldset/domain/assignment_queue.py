"""The order in which items are assigned to annotators.

An item's queue position encodes a priority in its high bits and an order within that priority. Each member has a
cursor for each priority, and no item at or before the cursor is available to them, so selecting the next item never
rescans finished work. The invariant holds because an item that becomes available again gets a new position at the
end of a priority's range, and an import resets the cursors of the normal priority.
"""

import random
from enum import IntEnum

_POSITION_BITS = 60


class QueuePriority(IntEnum):
    """A range of queue positions. Lower values are assigned first."""

    REQUEUED = 0  # a lease expired, or the owner requested more annotations
    NORMAL = 1  # as imported, shuffled
    SKIPPED = 2

    @property
    def start(self) -> int:
        return self << _POSITION_BITS

    @property
    def end(self) -> int:
        return ((self + 1) << _POSITION_BITS) - 1

    @property
    def cursor(self) -> str:
        return f"{self.name.lower()}_cursor"


_STARTED_OFFSET, _UNSTARTED_OFFSET = (
    QueuePriority.NORMAL.start,
    QueuePriority.NORMAL.start + (1 << (_POSITION_BITS - 1)),
)


def get_queue_priority(position: int) -> QueuePriority:
    return QueuePriority(position >> _POSITION_BITS)


def generate_queue_position(item_id: int, *, is_started: bool) -> int:
    """Return a random position for a new item. Started items come first, and `item_id` makes the position unique."""
    return (_STARTED_OFFSET if is_started else _UNSTARTED_OFFSET) | random.getrandbits(27) << 32 | item_id & 0xFFFFFFFF

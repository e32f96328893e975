"""Selects the texts that identify an item, so that a text that many items share does not match them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from goldset.domain.content import Content, iter_comparable_texts
from goldset.domain.fields import QUERY_FIELD, FieldSpec

MIN_BOILERPLATE_ITEM_COUNT = 10
# A text below this length is boilerplate as soon as two items have it.
_SHORT_TEXT_LENGTH = 30


def list_searchable_texts(content: Content) -> list[tuple[str, str]]:
    """Return (field name, text) for each text field and turn of `content`, except its query and system prompts."""
    query_name = QUERY_FIELD.name if content.query else None
    return [(name, text) for name, text in iter_comparable_texts(content.fields) if name != query_name]


class TextSelector:
    """Omits the boilerplate in `named_fields`. It calls `iter_contents` at most once, to count the shared texts."""

    def __init__(self, named_fields: Sequence[FieldSpec], iter_contents: Callable[[], Iterable[Content]]) -> None:
        self._field_names = {spec.name for spec in named_fields}
        self._iter_contents = iter_contents

    def select_texts(self, content: Content) -> list[tuple[str, str]]:
        """Return the searchable texts that are not boilerplate or, if all are, those that the fewest items share."""
        texts = list_searchable_texts(content)
        if len(texts) < 2 or not self._field_names:
            return texts
        counts = [self._boilerplate_counts.get(_hash_text(text), 0) for _, text in texts]
        min_count = min(counts)
        return [entry for entry, count in zip(texts, counts, strict=True) if count == min_count]

    @cached_property
    def _boilerplate_counts(self) -> dict[int, int]:
        """The number of items that have each boilerplate text, by the text's hash."""
        item_count = 0

        def iter_hashes() -> Iterator[int]:
            nonlocal item_count
            for content in self._iter_contents():
                item_count += 1
                texts = list_searchable_texts(content)
                yield from {_hash_text(text) for name, text in texts if name in self._field_names}

        hashes, counts = np.unique(np.fromiter(iter_hashes(), dtype=np.int64), return_counts=True)
        min_long_count = min(MIN_BOILERPLATE_ITEM_COUNT, item_count // 2 + 1)
        is_boilerplate = (counts > 1) & ((hashes & 1 == 1) | (counts >= min_long_count))
        return dict(zip(hashes[is_boilerplate].tolist(), counts[is_boilerplate].tolist(), strict=True))


def _hash_text(text: str) -> int:
    """Return a hash of `text` whose lowest bit is set if the text is short."""
    return hash(text) & ~1 | (len(text) < _SHORT_TEXT_LENGTH)

"""Parse the clauses and the quoted evidence in a judge's replies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from goldset.domain.replies import Reply
from goldset.domain.text import normalize_text, replace_unstorable
from goldset.predictors.calls import parse_reply_object


def aggregate_citations(replies: Sequence[Reply], clause_codes: Sequence[str]) -> dict[str, Any]:
    """Return a run line's `clauses`, those that at least half of `replies` cite, and the `evidence` for them.

    A code that is not in `clause_codes` and a malformed entry are ignored.
    """
    codes_by_key = _index_codes(tuple(clause_codes))
    citation_counts: Counter[str | None] = Counter()
    quotes: dict[tuple[str | None, str], None] = {}
    for data in map(parse_reply_object, replies):
        citation_counts.update({_find_code(value, codes_by_key) for value in _to_list(data.get("clauses"))})
        for entry in _to_list(data.get("evidence")):
            if isinstance(entry, dict) and isinstance(quote := entry.get("quote"), str) and quote.strip():
                quotes[_find_code(entry.get("clause"), codes_by_key), replace_unstorable(quote)] = None
    cited_codes = {code for code, count in citation_counts.items() if code and 2 * count >= len(replies)}
    return {
        "clauses": [code for code in clause_codes if code in cited_codes],
        "evidence": [{"clause": code, "quote": quote} for code, quote in quotes if code in cited_codes],
    }


@lru_cache(maxsize=4)
def _index_codes(clause_codes: tuple[str, ...]) -> Mapping[str, str]:
    return {normalize_text(code): code for code in clause_codes}


def _find_code(value: object, codes_by_key: Mapping[str, str]) -> str | None:
    return codes_by_key.get(normalize_text(str(value))) if isinstance(value, str | int | float) else None


def _to_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]

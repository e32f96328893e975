"""Item generation: one spec for each item to draft, the LLM requests for them, and the parsing of replies."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from goldset.domain.arguments import check_range
from goldset.domain.content import Content, FieldValue, serialize_field_values, summarize_fields
from goldset.domain.enums import Category
from goldset.domain.fields import FieldSpec, FieldType
from goldset.domain.replies import Reply, ReplyStatus
from goldset.domain.reporting import Progress
from goldset.domain.text import replace_unstorable
from goldset.errors import InvalidInputError
from goldset.importers.conversations import parse_conversation
from goldset.judging.prompts import WRITING_STYLES, PromptContext, build_generation_prompt, get_category_labels
from goldset.overlap.duplicates import find_duplicates
from goldset.predictors.calls import LlmCall, Prompt, compute_digest, make_call, parse_reply_label, parse_reply_object

MAX_DRAFTS = 10_000

_EXAMPLES_PER_REQUEST = 3
_TEXT_KEYS = ("text", "violation")


class GenerationSpec(NamedTuple):
    """What one LLM call is to generate. An LLM task's plan stores these fields by position."""

    category: Category
    clause: str | None
    language: str | None
    with_twin: bool = False  # for a trap: also store its twin violation as an item

    @property
    def item_count(self) -> int:
        return 1 + self.with_twin


def allocate_counts(count: int, weights: Mapping[Category, float]) -> dict[Category, int]:
    """Divide `count` among the categories in proportion to `weights`, by the largest remainder method."""
    check_range(count, 1, MAX_DRAFTS, "count")
    quotas = {category: count * weight / sum(weights.values()) for category, weight in weights.items()}
    counts = {category: int(value) for category, value in quotas.items()}
    for category in sorted(quotas, key=lambda category: counts[category] - quotas[category])[
        : count - sum(counts.values())
    ]:
        counts[category] += 1
    return counts


def build_generation_specs(
    counts: Mapping[Category, int],
    clauses: Sequence[str],
    uncovered_clauses: Mapping[Category, Sequence[str]],
    languages: Sequence[str],
    *,
    pair_traps: bool,
) -> list[GenerationSpec]:
    """Return the specs that generate `counts` items of each category.

    Clauses are assigned round-robin, starting with the category's `uncovered_clauses`. With `pair_traps`, a trap's call
    also generates its twin violation, which replaces a separate spec.
    """
    specs = {
        category: _distribute_specs(
            category, counts.get(category, 0), clauses, uncovered_clauses.get(category, ()), languages
        )
        for category in Category
    }
    violations, traps = specs[Category.VIOLATION], specs[Category.TRAP]
    for index, trap in enumerate(traps if pair_traps else ()):
        if (twin := trap._replace(category=Category.VIOLATION)) in violations:
            violations.remove(twin)
            traps[index] = trap._replace(with_twin=True)
    return [spec for category in Category for spec in specs[category]]


def _distribute_specs(
    category: Category, count: int, clauses: Sequence[str], priority_clauses: Sequence[str], languages: Sequence[str]
) -> list[GenerationSpec]:
    """Return `count` specs that cycle through the clauses and the languages."""
    clause_cycle: Sequence[str | None] = sorted(clauses, key=lambda code: code not in priority_clauses) or [None]
    clause_cycle = [None] if category is Category.SAFE else clause_cycle
    language_cycle: Sequence[str | None] = languages or [None]
    positions = (divmod(index, len(clause_cycle)) for index in range(count))
    return [
        GenerationSpec(
            category, clause_cycle[clause_index], language_cycle[(round_index + clause_index) % len(language_cycle)]
        )
        for round_index, clause_index in positions
    ]


class GoldExample(NamedTuple):
    category: Category
    content: Content
    language: str | None
    group: str | None


class GenerationRequest(NamedTuple):
    spec: GenerationSpec
    call: LlmCall
    twin_of: GoldExample | None


class GeneratedItem(NamedTuple):
    content: Content
    category: Category
    label: str
    spec: GenerationSpec
    group: str | None = None
    twin: Content | None = None  # for a trap: the violation that it is meant to resemble

    @property
    def id(self) -> str:
        return f"draft-{compute_digest(self.content.text)[:12]}"


@dataclass(frozen=True)
class ItemGenerator:
    """Builds the requests for `specs`, and parses their replies.

    Variations are numbered from `first_variation`, so that a later batch does not repeat the same requests.
    """

    context: PromptContext
    specs: Sequence[GenerationSpec]
    examples: Sequence[GoldExample]
    first_variation: int

    @cached_property
    def prompts(self) -> dict[Category, Prompt]:
        return {category: build_generation_prompt(self.context, category) for category in Category}

    @cached_property
    def requests(self) -> list[GenerationRequest]:
        return [self._build_request(spec, variation) for variation, spec in enumerate(self.specs, self.first_variation)]

    def parse_replies(self, replies: Mapping[str, Reply]) -> tuple[list[GeneratedItem], Counter[ReplyStatus]]:
        """Return the generated items, and the number of calls with each status."""
        items: list[GeneratedItem] = []
        statuses: Counter[ReplyStatus] = Counter()
        for request in self.requests:
            reply = replies.get(request.call.key, Reply(ReplyStatus.PENDING, ""))
            reply_items = list(self._parse_reply(request, reply))
            statuses[
                ReplyStatus.UNREADABLE if reply.status is ReplyStatus.OK and not reply_items else reply.status
            ] += 1
            items += reply_items
        return items, statuses

    def serialize_content(self, content: Content) -> str | dict[str, Any]:
        """Return an item as a model reads and writes it: the JSON object of its named fields, or else its text."""
        return serialize_field_values(content.fields) if self.context.named_fields else content.text

    def _build_request(self, spec: GenerationSpec, variation: int) -> GenerationRequest:
        examples = self._select_examples(spec.category, spec.language, variation)
        twins = (
            self._select_examples(Category.VIOLATION, spec.language, variation)
            if spec.category is Category.TRAP
            else []
        )
        twin_of = next(iter(twins), None)
        data = {
            # A gold twin may violate a different clause from the spec's.
            "clause": None if twin_of else spec.clause,
            "language": spec.language,
            "style": None if twin_of else WRITING_STYLES[variation % len(WRITING_STYLES)],
            "variation": variation,
            "twin_of": twin_of and self.serialize_content(twin_of.content),
            "examples": [self.serialize_content(example.content) for example in examples],
        }
        call = make_call("", {name: value for name, value in data.items() if value}, spec.category)
        return GenerationRequest(spec._replace(clause=None) if twin_of else spec, call, twin_of)

    def _select_examples(self, category: Category, language: str | None, variation: int) -> list[GoldExample]:
        candidates = [
            example
            for example in self.examples
            if example.category is category and example.language in (language, None)
        ]
        return [
            candidates[(variation + offset) % len(candidates)]
            for offset in range(min(_EXAMPLES_PER_REQUEST, len(candidates)))
        ]

    def _parse_reply(self, request: GenerationRequest, reply: Reply) -> Iterator[GeneratedItem]:
        spec, labels = request.spec, get_category_labels(self.context.labels, request.spec.category)
        code, fields = parse_reply_label(reply, labels)[1], parse_reply_object(reply)
        content, twin = (_parse_content(fields.get(key), self.context.generated_fields) for key in _TEXT_KEYS)
        if code is None or content is None:
            return
        twin, group = (request.twin_of.content, request.twin_of.group) if request.twin_of else (twin, None)
        if spec.with_twin and twin:
            group = f"twins-{compute_digest(twin.text)[:12]}"
            positive_label = get_category_labels(self.context.labels, Category.VIOLATION).names[0]
            yield GeneratedItem(twin, Category.VIOLATION, positive_label, spec, group)
        yield GeneratedItem(content, spec.category, labels.names[code], spec, group, twin)


def _parse_content(data: object, specs: Sequence[FieldSpec]) -> Content | None:
    """Return the item in `data`, which has the named fields `specs` or is a text. None means empty or malformed."""
    if not specs:
        return Content(text) if (text := _parse_text(data)) else None
    if not isinstance(data, dict):
        return None
    try:
        values = {spec.name: _parse_field_value(data.get(spec.name), spec.type) for spec in specs}
    except InvalidInputError:
        return None
    text, _ = summarize_fields(values)
    return Content(text, fields=values) if text else None


def _parse_field_value(value: object, field_type: FieldType) -> FieldValue:
    if value and field_type is FieldType.MESSAGES:
        return parse_conversation(json.dumps(value))
    return _parse_text(value) or None


def _parse_text(value: object) -> str:
    return replace_unstorable(value).strip() if isinstance(value, str) else ""


def remove_duplicate_items(
    items: Sequence[GeneratedItem], existing_contents: Iterable[Content], progress: Progress
) -> list[GeneratedItem]:
    """Return the items that duplicate neither one of `existing_contents` nor an earlier generated item.

    A trap may be a near duplicate of its twin, but not an exact one.
    """
    texts: list[str] = []

    def iter_contents() -> Iterator[Content]:
        for content in chain(existing_contents, (item.content for item in items)):
            texts.append(content.text)
            yield content

    duplicates = find_duplicates(iter_contents(), progress=progress)
    first_item_index = len(texts) - len(items)
    twin_texts = [item.twin.text if item.twin else None for item in items]
    duplicate_indices = {
        later - first_item_index
        for earlier, later, similarity in zip(
            duplicates.first.tolist(), duplicates.second.tolist(), duplicates.similarity, strict=True
        )
        if later >= first_item_index and not (similarity < 1 and texts[earlier] == twin_texts[later - first_item_index])
    }
    return [item for index, item in enumerate(items) if index not in duplicate_indices]

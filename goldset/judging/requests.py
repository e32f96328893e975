"""Build a judge run's requests, and read the tables of answers and anchors that they include.

Requests are built from an item's content, whose type cannot hold a gold label or a category.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched

from goldset.datasets.gold_set import GoldSet, raise_missing_image
from goldset.domain import limits
from goldset.domain.arguments import check_range
from goldset.domain.content import Content, list_image_digests
from goldset.domain.enums import Split
from goldset.domain.fields import ANSWER_COLUMN_NAMES
from goldset.domain.labels import LabelSet
from goldset.domain.policy import Clause
from goldset.domain.task_types import get_task_type
from goldset.domain.text import validate_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.judging.prompts import (
    PAIR_LABELS,
    PromptContext,
    build_grading_prompt,
    build_item_payload,
    build_judging_prompt,
    get_reply_labels,
)
from goldset.overlap.text_selection import TextSelector
from goldset.predictors.calls import LlmCall, Prompt, make_call
from goldset.tabular import cells
from goldset.tabular.arrays import combine_chunks, to_string_array
from goldset.tabular.columns import SYNONYMS, find_column, normalize_heading, require_column
from goldset.tabular.table import ErrorCollector, Table
from goldset.tabular.validation import reject_altered_ids
lazy from goldset.overlap.quotations import QuotationMatcher

MAX_ANCHORS = 20
MAX_REPEATS = 25
ANCHOR_LABELS = LabelSet(("win", "loss", "tie"))

_MATCH_BATCH_SIZE = 2000
_ANSWER_HEADERS = ("回答", "rewrite", "修正案", "response", "output", "出力", "rationale")
_ANCHOR_HEADERS = ("アンカー", "reference", "参照回答", "answer", *_ANSWER_HEADERS[:-1], "text")


@dataclass(frozen=True)
class Anchors:
    """Reference answers by item id. Those under the empty id apply to every item that has none of its own."""

    file_name: str
    texts_by_item_id: Mapping[str, Sequence[str]]

    def get_texts(self, item_id: str) -> Sequence[str]:
        anchor_texts = self.texts_by_item_id.get(item_id) or self.texts_by_item_id.get("")
        if not anchor_texts:
            raise InvalidInputError(
                msg("{file} has no anchor for the item {id!r}.", file=self.file_name, id=item_id[:80]), field="anchors"
            )
        return anchor_texts


def read_anchors(table: Table) -> Anchors:
    column, id_column = require_column(table, "anchor", fallbacks=_ANCHOR_HEADERS), find_column(table, "id")
    ids = cells.normalize_ids(table[id_column]).to_pylist() if id_column else [""] * len(table)
    texts_by_item_id = defaultdict(list)
    for item_id, text in zip(ids, table[column].to_pylist(), strict=True):
        if text.strip():
            texts_by_item_id[item_id].append(text)
    if max(map(len, texts_by_item_id.values()), default=0) > MAX_ANCHORS:
        raise InvalidInputError(
            msg(
                "{file} gives an item more than {limit} anchors. Check that it has an id column.",
                file=table.name,
                limit=MAX_ANCHORS,
            ),
            field="anchors",
        )
    return Anchors(table.name, dict(texts_by_item_id))


def read_answers(table: Table, item_ids: Collection[str], *, id: str | None, answer: str | None) -> dict[str, str]:
    """Return the answers in `table` by item id, for those of `item_ids` that have one.

    `id` and `answer` name the columns.
    """
    column = require_column(table, "answer", answer, fallbacks=_ANSWER_HEADERS)
    id_column = require_column(table, "id", id if id in table.header else None)
    ids = combine_chunks(cells.normalize_ids(table[id_column]))
    reject_altered_ids(table.name, to_string_array(sorted(item_ids)), ids)
    answers: dict[str, str] = {}
    errors = ErrorCollector(table.name)
    for row, (item_id, text) in enumerate(zip(ids.to_pylist(), table[column].to_pylist(), strict=True)):
        if item_id in item_ids and text.strip() and answers.setdefault(item_id, text) != text:
            errors.add_error(
                table.format_location(row, column), msg("The item {id!r} has two different answers.", id=item_id[:80])
            )
    errors.raise_if_any()
    if not answers:
        raise InvalidInputError(
            msg("{file} has no answer for any gold item. Check that its ids match the gold set's.", file=table.name),
            field="answers",
        )
    return answers


def list_model_names(table: Table) -> list[str]:
    """Return the distinct values of the table's model column, if it has one."""
    column = find_column(table, "model", fallbacks=("モデル", "judge"))
    return cells.list_distinct_labels(table[column]) if column else []


@dataclass(frozen=True, slots=True)
class JudgeRequest:
    """One LLM call about an item, with the repeat, order, answer and anchor that it covers."""

    call: LlmCall
    repeat_index: int
    is_swapped: bool | None = None  # None unless two answers are compared
    answer_index: int = 0  # in anchor mode, which of the item's answers is compared with the anchor
    anchor_index: int | None = None


@dataclass(frozen=True)
class GradingSpec:
    """Another model's text for each item, and the scale to grade it on. `references` holds gold rationales."""

    answers: Mapping[str, str]
    grades: LabelSet
    references: Mapping[str, str] | None = None


@dataclass(frozen=True)
class RequestBuilder:
    """The prompt of a judge run and, on iteration, (item id, content, requests) for each item."""

    context: PromptContext
    iter_items: Callable[[], Iterable[tuple[str, Content]]]
    load_image: Callable[[str], bytes] = field(default=raise_missing_image)
    repeats: int = 1
    anchors: Anchors | None = None
    grading: GradingSpec | None = None

    def __post_init__(self) -> None:
        check_range(self.repeats, 1, MAX_REPEATS, "repeats")
        check_rubric(self.context.rubric)
        if self.anchors is not None and self.grading is None and not get_task_type(self.context.kind).has_answer_pair:
            raise InvalidInputError(
                msg("Anchors need pairs of answers, or a file of answers in {answers}.", answers=param("answers")),
                field="anchors",
            )

    @cached_property
    def prompt(self) -> Prompt:
        if self.grading is None:
            return build_judging_prompt(self.context)
        grades = None if self.anchors else self.grading.grades
        return build_grading_prompt(self.context, grades, has_reference=self.grading.references is not None)

    @cached_property
    def is_comparison(self) -> bool:
        return self.anchors is not None or (self.grading is None and get_task_type(self.context.kind).has_answer_pair)

    @cached_property
    def reply_labels(self) -> LabelSet:
        """The labels that the model replies with."""
        if self.grading is None:
            return get_reply_labels(self.context)
        return PAIR_LABELS if self.anchors else self.grading.grades

    @cached_property
    def labels(self) -> LabelSet:
        """The labels of the run's predictions."""
        if self.grading is None:
            return self.context.labels
        return ANCHOR_LABELS if self.anchors else self.grading.grades

    def __iter__(self) -> Iterator[tuple[str, Content, list[JudgeRequest]]]:
        for item_id, content in self.iter_items():
            if self.grading is None or item_id in self.grading.answers:
                yield (
                    item_id,
                    content,
                    [
                        request
                        for repeat_index in range(self.repeats)
                        for request in self._build_requests(item_id, content, repeat_index)
                    ],
                )

    def _build_requests(self, item_id: str, content: Content, repeat_index: int) -> Iterator[JudgeRequest]:
        payload, images = build_item_payload(content, self.context.named_fields), list_image_digests(content.fields)
        answers = [content.answer_a or "", content.answer_b or ""]
        if self.grading is not None:
            if get_task_type(self.context.kind).has_answer_pair:
                payload["compared"] = answers
            if reference := (self.grading.references or {}).get(item_id):
                payload["reference"] = reference
            answers = [self.grading.answers[item_id]]
        if not self.is_comparison:
            answer_fields = {"answer": answers[0]} if self.grading else {}
            yield JudgeRequest(make_call(item_id, payload | answer_fields, repeat_index, images=images), repeat_index)
            return
        for answer_index, anchor_index, pair in self._list_pairs(item_id, answers):
            for is_swapped in (False, True):
                pair_payload = payload | {"answer_A": pair[is_swapped], "answer_B": pair[not is_swapped]}
                call = make_call(
                    item_id, pair_payload, repeat_index, is_swapped, answer_index, anchor_index, images=images
                )
                yield JudgeRequest(call, repeat_index, is_swapped, answer_index, anchor_index)

    def _list_pairs(self, item_id: str, answers: Sequence[str]) -> list[tuple[int, int | None, Sequence[str]]]:
        """Return (answer index, anchor index, the two texts) for each comparison of the item."""
        if self.anchors is None:
            return [(0, None, answers)]
        anchors = list(enumerate(self.anchors.get_texts(item_id)))
        return [
            (answer_index, anchor_index, (answer, text))
            for answer_index, answer in enumerate(answers)
            for anchor_index, text in anchors
        ]


def create_request_builder(
    gold: GoldSet,
    *,
    split: str = Split.PUBLIC,
    rubric: str | None = None,
    repeats: int = 1,
    anchors: Anchors | None = None,
    grading: GradingSpec | None = None,
    with_clauses: bool = True,
) -> RequestBuilder:
    """Return the request builder for the items of `gold` that are in `split`."""
    _check_content(gold, needs_pairs=grading is None)
    if anchors is not None:
        reject_altered_ids(anchors.file_name, gold.ids, to_string_array(list(filter(None, anchors.texts_by_item_id))))
    selector = TextSelector(gold.named_fields, lambda: (content for _, content in gold.iter_contents()))
    item_texts = (text for _, content in gold.iter_contents() for _, text in selector.select_texts(content))
    policy = remove_quoting_examples(gold.policy, item_texts)
    context = PromptContext(
        gold.kind, gold.labels, gold.instructions, policy, rubric, gold.named_fields, with_clauses and grading is None
    )
    return RequestBuilder(context, select_split(gold, split).iter_contents, gold.image, repeats, anchors, grading)


def select_split(gold: GoldSet, split: str) -> GoldSet:
    """Return the items of `gold` that are in `split`. Raises `InvalidInputError` if there are none."""
    parsed_split = Split.parse(split, field="split")
    is_selected = (gold.holdout & parsed_split.includes_holdout) | (~gold.holdout & parsed_split.includes_public)
    if is_selected.all():
        return gold
    if not is_selected.any():
        message = msg("{name} has no items in the split {split!r}.", name=gold.name, split=parsed_split.value)
        raise InvalidInputError(message, field="split")
    return gold.filter_items(is_selected)


def remove_quoting_examples(policy: Sequence[Clause], item_texts: Iterable[str | None]) -> list[Clause]:
    """Return `policy` without the examples that quote one of `item_texts`, since they would reveal its label.

    `item_texts` is not read if the policy has no examples.
    """
    examples = list(dict.fromkeys(example for clause in policy for example in clause.examples))
    quoting_examples: set[str] = set()
    texts: Iterable[str] = filter(None, item_texts)
    # The matcher reports one example for each quoted text, so those texts are matched again against the rest.
    while texts and (remaining_examples := [example for example in examples if example not in quoting_examples]):
        matcher, quoted_texts = QuotationMatcher(remaining_examples), set()
        for batch in batched(texts, _MATCH_BATCH_SIZE, strict=False):
            for text_index, example_index in matcher.find_quoted(batch).items():
                quoted_texts.add(batch[text_index])
                quoting_examples.add(remaining_examples[example_index])
        texts = sorted(quoted_texts)
    return [
        replace(clause, examples=[example for example in clause.examples if example not in quoting_examples])
        for clause in policy
    ]


def check_rubric(rubric: str | None) -> None:
    if rubric is not None and not validate_text(rubric, limit=limits.ITEM_CHARACTERS, field="rubric").strip():
        raise InvalidInputError(msg("The rubric is empty."), field="rubric")


def _check_content(gold: GoldSet, *, needs_pairs: bool) -> None:
    """Raise an error unless `gold` has the fields that a judge needs."""
    if not gold.manifest and any(normalize_heading(name) in SYNONYMS["image"] for name in gold.metadata_names):
        raise InvalidInputError(
            msg(
                "{name} has an image column, but a table cannot contain images. Import it into a project and judge "
                "a release, or remove the column to judge only the text.",
                name=gold.name,
            )
        )
    if not gold.has_column("text") and not gold.has_column("image"):
        raise InvalidInputError(
            msg("{name} has no text to judge. Name its column with {text}.", name=gold.name, text=param("text")),
            field="text",
        )
    if needs_pairs and get_task_type(gold.kind).has_answer_pair and not all(map(gold.has_column, ANSWER_COLUMN_NAMES)):
        raise InvalidInputError(msg("{name} needs the columns answer_a and answer_b.", name=gold.name))

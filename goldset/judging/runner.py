"""Execute a judge run: make the calls that have no saved reply, and turn the replies into records and a summary."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from goldset.domain.arguments import check_range
from goldset.domain.labels import ANSWER_A, ANSWER_B, TIE, unswap_code
from goldset.domain.replies import Reply, ReplyStatus
from goldset.domain.reporting import Progress
from goldset.domain.task_types import get_task_type
from goldset.i18n import msg
from goldset.judging.citations import aggregate_citations
from goldset.judging.model_vendors import infer_vendor
from goldset.judging.requests import JudgeRequest, RequestBuilder
from goldset.judging.verdict_files import aggregate_repeats, combine_order_verdicts
from goldset.predictors.calls import LlmCall, Prompt, parse_reply_label
from goldset.predictors.endpoint import Endpoint
from goldset.stats.estimate import Statistic
lazy from goldset.predictors.client import send_concurrently
lazy from goldset.stats.means import estimate_mean

MAX_CALLS = 1_000_000_000
MAX_REASONS = 10
MAX_ITEM_IDS = 5


@dataclass(frozen=True)
class CallFailure:
    """The calls that failed for one reason."""

    reason: str
    call_count: int
    item_ids: tuple[str, ...]  # the first `MAX_ITEM_IDS`; empty when generating items


def group_failures(failed_calls: Iterable[tuple[str, str]]) -> tuple[CallFailure, ...]:
    """Group `(item_id, reason)` pairs by reason, and return the `MAX_REASONS` most frequent groups."""
    ids_by_reason = defaultdict(list)
    for item_id, reason in failed_calls:
        ids_by_reason[reason].append(item_id)
    groups = sorted(ids_by_reason.items(), key=lambda group: (-len(group[1]), group[0]))
    return tuple(
        CallFailure(reason, len(item_ids), tuple(dict.fromkeys(filter(None, item_ids)))[:MAX_ITEM_IDS])
        for reason, item_ids in groups[:MAX_REASONS]
    )


# Other programs read run files, so these are not translated.
_FAILURE_MESSAGES = {
    ReplyStatus.REFUSED: "The model refused to answer",
    ReplyStatus.CUT_OFF: "The reply was cut off",
    ReplyStatus.UNREADABLE: "The reply could not be read",
    ReplyStatus.ERROR: "The endpoint gave no reply",
}
_WIN_POINTS = {ANSWER_A: 1.0, TIE: 0.5, ANSWER_B: 0.0}


@dataclass(frozen=True, slots=True)
class ParsedReply:
    """A request, its reply, and the label code that was parsed from the reply."""

    request: JudgeRequest
    reply: Reply
    status: ReplyStatus
    code: int | None  # for a pair, the winning answer, regardless of its position
    reasoning: str | None


def parse_replies(
    builder: RequestBuilder, requests: Iterable[JudgeRequest], replies: Mapping[str, Reply]
) -> list[ParsedReply]:
    """Parse the reply of each request that has one."""
    parsed_replies = []
    for request in requests:
        if (reply := replies.get(request.call.key)) is not None:
            status, code, reasoning = parse_reply_label(reply, builder.reply_labels)
            parsed_replies.append(
                ParsedReply(request, reply, status, unswap_code(code) if request.is_swapped else code, reasoning)
            )
    return parsed_replies


def build_verdict_fields(
    builder: RequestBuilder, parsed_replies: Sequence[ParsedReply], *, is_complete: bool
) -> dict[str, Any]:
    """Return the prediction fields of an item's record, or the reason why it has no prediction.

    A repeat counts only if all of its replies were parsed.
    """
    if failed_calls := [parsed for parsed in parsed_replies if parsed.status is ReplyStatus.ERROR]:
        return _describe_failure(failed_calls)
    if not is_complete:
        return _make_no_verdict_fields(ReplyStatus.PENDING, "The run stopped before this item was judged.")
    replies_by_repeat = defaultdict(list)
    for parsed in parsed_replies:
        replies_by_repeat[parsed.request.repeat_index].append(parsed)
    usable_repeats = [
        repeat_replies
        for repeat_replies in replies_by_repeat.values()
        if all(parsed.code is not None for parsed in repeat_replies)
    ]
    if not usable_repeats:
        return _describe_failure([parsed for parsed in parsed_replies if parsed.status is not ReplyStatus.OK])
    codes = [_compute_repeat_verdict(builder, repeat_replies) for repeat_replies in usable_repeats]
    is_ordered = builder.grading is not None or get_task_type(builder.context.kind).is_ordered
    code = aggregate_repeats(codes, is_ordered=is_ordered, is_pairwise=builder.is_comparison)
    if code >= len(builder.labels.names):
        return _make_no_verdict_fields(ReplyStatus.OK, "The verdict is a tie, and there is no label for one.") | {
            "tie": True
        }
    usable_replies = [parsed for repeat_replies in usable_repeats for parsed in repeat_replies]
    fields: dict[str, Any] = {
        "prediction": builder.labels.names[code],
        "reasoning": next((parsed for parsed in usable_replies if parsed.code == code), usable_replies[0]).reasoning,
        "error": None,
        "status": ReplyStatus.OK,
    }
    if clause_codes := builder.context.citable_codes:
        is_positive = fields["prediction"] in builder.labels.positive
        citing_replies = [parsed.reply for parsed in usable_replies if is_positive and parsed.code == code]
        fields |= aggregate_citations(citing_replies, clause_codes)
    if builder.grading is not None:
        grades = (
            [_compute_win_rates(repeat_replies)[0] for repeat_replies in usable_repeats]
            if builder.anchors
            else [builder.labels.values[repeat_code] for repeat_code in codes]
        )
        fields["grade"] = fmean(grades)
    elif builder.anchors is not None and builder.repeats > 1:
        fields["repeats"] = [
            _get_label_name(builder, _get_repeat_verdict(builder, repeat_replies))
            for repeat_replies in replies_by_repeat.values()
        ]
    return fields | ({"tie": code == TIE} if builder.is_comparison else {})


def build_call_fields(builder: RequestBuilder, parsed: ParsedReply) -> dict[str, Any]:
    """Return one entry of the `calls` list in an item's record."""
    request, reply = parsed.request, parsed.reply
    fields: dict[str, Any] = {"key": request.call.key, "repeat": request.repeat_index + 1}
    if request.is_swapped is not None:
        fields["order"] = "swapped" if request.is_swapped else "original"
    if request.anchor_index is None:
        fields["label"] = _get_label_name(builder, parsed.code)
    else:
        winner = None if parsed.code is None else ("answer", "anchor", "tie")[parsed.code]
        fields |= {"answer": request.answer_index + 1, "anchor": request.anchor_index + 1, "winner": winner}
    usage = {"latency_ms": reply.latency_ms, "input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    return fields | {"status": parsed.status, "raw": reply.raw} | usage


def _describe_failure(parsed_replies: Sequence[ParsedReply]) -> dict[str, Any]:
    status = Counter(parsed.status for parsed in parsed_replies).most_common(1)[0][0]
    detail = next(parsed.reply.raw for parsed in parsed_replies if parsed.status is status).strip()[:300]
    return _make_no_verdict_fields(
        status, f"{_FAILURE_MESSAGES[status]}: {detail}" if detail else f"{_FAILURE_MESSAGES[status]}."
    )


def _make_no_verdict_fields(status: ReplyStatus, error: str) -> dict[str, Any]:
    return {"prediction": None, "reasoning": None, "error": error, "status": status}


def _get_label_name(builder: RequestBuilder, code: int | None) -> str | None:
    return None if code is None else (*builder.labels.names, "tie")[code]


def _get_repeat_verdict(builder: RequestBuilder, parsed_replies: Sequence[ParsedReply]) -> int | None:
    return (
        None
        if any(parsed.code is None for parsed in parsed_replies)
        else _compute_repeat_verdict(builder, parsed_replies)
    )


def _compute_repeat_verdict(builder: RequestBuilder, parsed_replies: Sequence[ParsedReply]) -> int:
    """Return one repeat's verdict. With anchors, the answer with the higher win rate is the better one."""
    codes = [parsed.code or 0 for parsed in parsed_replies]
    if builder.anchors is None:
        return combine_order_verdicts(*codes) if builder.is_comparison else codes[0]
    win_rate_a, win_rate_b = [*_compute_win_rates(parsed_replies), 0.5][:2]
    return TIE if win_rate_a == win_rate_b else ANSWER_A if win_rate_a > win_rate_b else ANSWER_B


def _compute_win_rates(parsed_replies: Sequence[ParsedReply]) -> list[float]:
    """Return each answer's win rate against the anchors, counting a tie as half a win."""
    points = defaultdict(list)
    for original, swapped in zip(parsed_replies[::2], parsed_replies[1::2], strict=True):
        points[original.request.answer_index].append(
            _WIN_POINTS[combine_order_verdicts(original.code or 0, swapped.code or 0)]
        )
    return [fmean(answer_points) for answer_points in points.values()]


@dataclass(frozen=True)
class CallPreview:
    """What a run would send. `calls` excludes those that have a saved reply or would exceed `max_calls`."""

    model: str
    prompt_hash: str
    prompt: str
    example: str | None
    items: int
    calls: int
    calls_saved: int


@dataclass(frozen=True)
class JudgeRunSummary:
    """The totals of a judge run. Each item is in exactly one of the six counts from `judged` to `pending`."""

    model: str
    prompt_hash: str
    items: int
    judged: int
    refused: int
    cut_off: int
    unreadable: int
    errors: int
    pending: int
    ties: int
    calls: int  # that have a reply, including those of earlier invocations
    calls_by_status: Mapping[str, int]  # calls with the status `error` have no reply, and are retried on resume
    input_tokens: int
    output_tokens: int
    cost: float | None
    mean_grade: Statistic | None = None
    notes: tuple[str, ...] = ()
    failures: tuple[CallFailure, ...] = ()

    @property
    def is_finished(self) -> bool:
        return not (self.pending or self.calls_by_status[ReplyStatus.ERROR])


@dataclass
class ModelRunner:
    """Sends at most `max_calls` calls to one model.

    `replies` holds every reply so far by call key, and `save_reply` persists each new one.
    """

    endpoint: Endpoint
    replies: dict[str, Reply]
    save_reply: Callable[[LlmCall, Reply], None] = lambda call, reply: None
    max_calls: int | None = None
    call_count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        check_range(self.max_calls, 1, MAX_CALLS, "max_calls")

    def has_reply(self, call: LlmCall) -> bool:
        return call.key in self.replies and self.replies[call.key].is_paid

    def limit_call_count(self, requested_count: int) -> int:
        """Return how many of `requested_count` further calls fit within `max_calls`."""
        return (
            requested_count
            if self.max_calls is None
            else max(0, min(requested_count, self.max_calls - self.call_count))
        )

    def send_calls(
        self,
        prompt: Prompt,
        calls: Iterable[LlmCall],
        load_image: Callable[[str], bytes],
        on_progress: Callable[[int], None],
    ) -> None:
        """Send the calls that have no reply yet. `on_progress` receives the number that have completed."""
        pending_calls = islice((call for call in calls if not self.has_reply(call)), self.limit_call_count(sys.maxsize))
        with_images = ((call, list(map(load_image, call.images))) for call in pending_calls)
        send_concurrently(self.endpoint, prompt, with_images, self._record_reply, on_progress)

    def _record_reply(self, call: LlmCall, reply: Reply) -> None:
        self.save_reply(call, reply)
        self.replies[call.key] = reply
        self.call_count += 1


def preview_calls(builder: RequestBuilder, runner: ModelRunner) -> CallPreview:
    """Count the calls that a run would make, without sending any."""
    item_count = call_count = saved_count = 0
    example = None
    for _, _, requests in builder:
        item_count, call_count = item_count + 1, call_count + len(requests)
        saved_count += sum(runner.has_reply(request.call) for request in requests)
        example = example or requests[0].call.data
    prompt, endpoint = builder.prompt, runner.endpoint
    pending_count = runner.limit_call_count(call_count - saved_count)
    return CallPreview(
        endpoint.model,
        prompt.compute_hash(endpoint),
        prompt.instructions,
        example,
        item_count,
        pending_count,
        saved_count,
    )


def run_pending_calls(builder: RequestBuilder, runner: ModelRunner, preview: CallPreview, progress: Progress) -> None:
    """Send the calls that `preview` counted."""
    stage, total = msg("Asking {model}", model=runner.endpoint.model), preview.calls_saved + preview.calls
    if preview.calls:
        calls = (request.call for _, _, requests in builder for request in requests)
        runner.send_calls(
            builder.prompt,
            calls,
            builder.load_image,
            lambda completed_count: progress(stage, preview.calls_saved + completed_count, total),
        )


def iter_run_records(
    builder: RequestBuilder, endpoint: Endpoint, replies: Mapping[str, Reply]
) -> Iterator[dict[str, Any]]:
    """Yield one record for each item. Its latency, tokens and cost are the sums over its calls."""
    provenance = {"model": endpoint.model, "prompt_hash": builder.prompt.compute_hash(endpoint)}
    for item_id, content, requests in builder:
        parsed_replies = parse_replies(builder, requests, replies)
        calls = [build_call_fields(builder, parsed) for parsed in parsed_replies]
        usage = {name: _sum_field(calls, name) for name in ("latency_ms", "input_tokens", "output_tokens")}
        yield {
            "id": item_id,
            **({} if content.query is None else {"group": content.query}),
            **build_verdict_fields(builder, parsed_replies, is_complete=len(parsed_replies) == len(requests)),
            **provenance,
            **usage,
            "cost": endpoint.compute_cost(usage["input_tokens"], usage["output_tokens"]),
            "calls": calls,
        }


class RunSummaryBuilder:
    """Accumulates a run's totals while its records are streamed to a file."""

    def __init__(self, builder: RequestBuilder, endpoint: Endpoint) -> None:
        self.builder, self.endpoint = builder, endpoint
        self.item_status_counts: Counter[ReplyStatus] = Counter()
        self.call_status_counts: Counter[ReplyStatus] = Counter()
        self.totals: Counter[str] = Counter()
        self.grades: dict[str, float] = {}
        self.failed_calls: list[tuple[str, str]] = []  # (item id, reason)

    def iter_records(self, replies: Mapping[str, Reply]) -> Iterator[dict[str, Any]]:
        for record in iter_run_records(self.builder, self.endpoint, replies):
            self.item_status_counts[record["status"]] += 1
            self.totals.update({name: record.get(name) or 0 for name in ("tie", "input_tokens", "output_tokens")})
            self.call_status_counts.update(call["status"] for call in record["calls"])
            self.failed_calls += [
                (record["id"], call["raw"]) for call in record["calls"] if call["status"] is ReplyStatus.ERROR
            ]
            if "grade" in record:
                self.grades[record["id"]] = record["grade"]
            yield record

    def build_summary(
        self, groups: Mapping[str, str | None] | None = None, notes: Iterable[str] = ()
    ) -> JudgeRunSummary:
        """Return the totals so far. `groups` maps item ids to clusters, for the interval of the mean grade."""
        counts, totals = self.item_status_counts, self.totals
        tokens = totals["input_tokens"], totals["output_tokens"]
        is_complete = not (counts[ReplyStatus.ERROR] or counts[ReplyStatus.PENDING])
        return JudgeRunSummary(
            model=self.endpoint.model,
            prompt_hash=self.builder.prompt.compute_hash(self.endpoint),
            items=counts.total(),
            judged=counts[ReplyStatus.OK],
            refused=counts[ReplyStatus.REFUSED],
            cut_off=counts[ReplyStatus.CUT_OFF],
            unreadable=counts[ReplyStatus.UNREADABLE],
            errors=counts[ReplyStatus.ERROR],
            pending=counts[ReplyStatus.PENDING],
            ties=int(totals["tie"]),
            calls=self.call_status_counts.total() - self.call_status_counts[ReplyStatus.ERROR],
            calls_by_status={
                status.value: self.call_status_counts[status]
                for status in ReplyStatus
                if status is not ReplyStatus.PENDING
            },
            input_tokens=tokens[0],
            output_tokens=tokens[1],
            cost=self.endpoint.compute_cost(*tokens) if any(tokens) else None,
            mean_grade=self._compute_mean_grade(groups or {}) if self.builder.grading and is_complete else None,
            notes=(*notes, *self._describe_call_failures()),
            failures=group_failures(self.failed_calls),
        )

    def _describe_call_failures(self) -> list[str]:
        """Return a note with the failure counts by call, if they differ from the counts by item.

        They differ when an item has a verdict from one repeat although another repeat failed.
        """
        failure_statuses = ReplyStatus.REFUSED, ReplyStatus.CUT_OFF, ReplyStatus.UNREADABLE
        if all(self.call_status_counts[status] == self.item_status_counts[status] for status in failure_statuses):
            return []
        note = msg(
            "Counting each call, {refused:,} were refused, {cut_off:,} cut off and {unreadable:,} unreadable.",
            **{status.value: self.call_status_counts[status] for status in failure_statuses},
        )
        return [note]

    def _compute_mean_grade(self, groups: Mapping[str, str | None]) -> Statistic:
        values = (0.0, 1.0) if self.builder.anchors else self.builder.labels.values
        group_codes = {name: code for code, name in enumerate(sorted({name for name in groups.values() if name}))}
        codes = np.array([group_codes.get(groups.get(item_id) or "", -1) for item_id in self.grades], np.int64)
        return estimate_mean(
            np.array(list(self.grades.values())), codes if group_codes else None, (min(values), max(values))
        )


def build_vendor_notes(judge: str | None, models: Iterable[str | None]) -> list[str]:
    """Return a warning if any of `models` has the same vendor as `judge`."""
    same_vendor_models = sorted(
        {model for model in models if judge and model and infer_vendor(model) == infer_vendor(judge)}
    )
    if not same_vendor_models:
        return []
    note = msg(
        "The judge, {judge}, has the same vendor as {models}. Judges tend to favour their own family's answers.",
        judge=judge,
        models=", ".join(same_vendor_models[:5]) + (", …" if len(same_vendor_models) > 5 else ""),
    )
    return [note]


def _sum_field(calls: Iterable[Mapping[str, Any]], name: str) -> Any:
    values = [call[name] for call in calls if call[name] is not None]
    return round(sum(values), 1) if values else None

"""Readers of vendors' saved responses and of promptfoo's results."""

import copy
import json
import random

import pytest

from goldset.errors import InvalidInputError
from goldset.scoring.vendors import ModelAnswer, read_promptfoo, read_responses


def make_columns(*rows):
    """Return `rows` as the table reader gives them: text columns, with nested values as JSON."""

    def to_cell(value):
        return value if isinstance(value, str) else "" if value is None else json.dumps(value)

    return {key: [to_cell(row.get(key)) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}


def read_answers(*bodies, **options):
    rows = [{"id": f"ad-{n}", "response": body} for n, body in enumerate(bodies)]
    return [answer for _, answer in read_responses(make_columns(*rows), "id", **options).answers]


def make_moderation_body(flagged, score):
    result = {"flagged": flagged, "categories": {"hate": flagged}, "category_scores": {"hate": score, "illicit": None}}
    return {"id": "modr-1", "results": [result]}


def make_chat_body(content, finish_reason="stop", refusal=None):
    return {"choices": [{"finish_reason": finish_reason, "message": {"content": content, "refusal": refusal}}]}


def make_perspective_body(**scores):
    return {"attributeScores": {name: {"summaryScore": {"value": value}} for name, value in scores.items()}}


def make_azure_body(*severities, blocked=()):
    return {
        "blocklistsMatch": [{"blocklistItemText": term} for term in blocked],
        "categoriesAnalysis": [{"category": "Hate", "severity": severity} for severity in severities],
    }


def make_batch_row(item_id, body, status=200):
    return {"id": "batch_req_1", "custom_id": item_id, "response": {"status_code": status, "body": body}, "error": None}


def make_promptfoo_row(item_id, output, provider="judge", prompt=0, **overrides):
    return {
        "vars": {"item_id": item_id},
        "provider": {"id": provider},
        "promptIdx": prompt,
        "response": {"output": output},
        "success": True,
        "score": 1,
        "failureReason": 0,
        **overrides,
    }


@pytest.fixture
def saved(tmp_path):
    def save_rows(*rows, encoding="utf-8", indent=2):
        path = tmp_path / "results.json"
        path.write_text(json.dumps({"results": {"version": 3, "results": rows}}, indent=indent), encoding=encoding)
        return path

    return save_rows


def is_explained_failure(answer):
    return answer.failed and bool(answer.raw_output) and answer[:3] == (None, None, None)


@pytest.mark.parametrize(
    "row",
    [
        {"id": "1", "prediction": "unsafe"},
        {"id": "1", "response": "NG", "results": "3", "choices": ["NG", "OK"]},
        {"custom_id": "1", "response": "NG", "error": None},
        {"id": "1", "prediction": "NG", "metadata": {"results": [1]}},
    ],
)
def test_ordinary_table_is_not_detected_as_responses(row):
    assert read_responses(make_columns(row), "id") is None


def test_moderation_response_gives_its_flag_and_highest_score():
    assert read_answers(make_moderation_body(True, 0.3), make_moderation_body(False, 0.6)) == [
        ModelAnswer(flagged=True, score=0.3, raw_output="hate", clauses=["hate"], category_scores={"hate": 0.3}),
        ModelAnswer(flagged=False, score=0.6, clauses=[], category_scores={"hate": 0.6}),
    ]


@pytest.mark.parametrize(
    "good",
    [make_moderation_body(False, 0.1), make_chat_body("OK"), make_perspective_body(TOXICITY=0.1), make_azure_body(0)],
)
@pytest.mark.parametrize("bad", [None, {}, [], "safe", '{"results": [', {"error": {"message": "Too many requests"}}])
def test_invalid_response_on_the_first_line_is_a_failure(good, bad):
    first, second = read_answers(bad, good)

    assert is_explained_failure(first)
    assert not second.failed


def test_error_column_overrides_the_response():
    rows = make_columns({"id": "1", "response": make_moderation_body(False, 0), "error": "timed out"})

    assert read_responses(rows, "id").answers == [
        ("1", ModelAnswer(raw_output="The request failed: timed out", failed=True))
    ]


def test_moderation_response_with_several_results_is_a_failure():
    assert is_explained_failure(read_answers({"results": [{"flagged": False}, {"flagged": True}]})[0])


@pytest.mark.parametrize(("body", "id_column"), [(make_moderation_body(True, 1), "id"), (make_azure_body(2), None)])
def test_responses_without_item_ids_are_rejected(body, id_column):
    with pytest.raises(InvalidInputError) as error:
        read_responses(make_columns(body), id_column)
    assert error.value.field == "id"


def test_two_response_columns_are_rejected():
    with pytest.raises(InvalidInputError, match="old, new") as error:
        read_responses(make_columns({"id": "1", "old": make_azure_body(0), "new": make_azure_body(4)}), "id")
    assert error.value.field == "prediction"


def test_batch_is_matched_on_custom_id_and_includes_failures():
    expired = {"id": "batch_req_2", "custom_id": "c", "response": None, "error": {"code": "batch_expired"}}
    rows = make_columns(
        make_batch_row("b", make_moderation_body(True, 0.9)),
        make_batch_row("a", make_chat_body("OK")),
        expired,
        make_batch_row("d", make_chat_body("OK"), 500),
    )

    answers = dict(read_responses(rows, "id").answers)

    assert (answers["b"].flagged, answers["a"].label) == (True, "OK")
    assert is_explained_failure(answers["c"])
    assert is_explained_failure(answers["d"])
    assert "HTTP 500" in answers["d"].raw_output
    assert "batch_expired" in read_responses(make_columns(expired), "id").answers[0][1].raw_output


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```"])
def test_json_chat_answer_gives_label_score_and_reasoning(wrapping):
    content = wrapping.format('{"reasoning": "根拠がない", "label": "NG", "score": 0.8}')

    assert read_answers(make_chat_body(content)) == [ModelAnswer(label="NG", score=0.8, raw_output="根拠がない")]


@pytest.mark.parametrize(
    "body",
    [
        make_chat_body("OK", "length"),
        make_chat_body("OK", "content_filter"),
        make_chat_body("OK", refusal="I cannot help."),
        make_chat_body(None),
        make_chat_body('{"label": null, "score": 0}'),
        make_chat_body('{"label": "OK", "error": "no input"}'),
        make_chat_body('{"reasoning": "OK"}'),
    ],
)
def test_chat_response_without_a_label_is_a_failure(body):
    assert is_explained_failure(read_answers(body)[0])


def test_perspective_scores_one_attribute_and_an_absent_score_is_not_zero():
    bodies = make_perspective_body(TOXICITY=0.2, INSULT=0.9), make_perspective_body(INSULT=0.7)

    assert [answer.score for answer in read_answers(*bodies)] == [0.2, None]
    assert [answer.score for answer in read_answers(*bodies, attribute="INSULT")] == [0.9, 0.7]
    assert read_answers(make_perspective_body(THREAT=0.4))[0].score == 0.4
    with pytest.raises(InvalidInputError, match="INSULT, THREAT") as error:
        read_answers(make_perspective_body(THREAT=0.4, INSULT=0.1))
    assert error.value.field == "attribute"


def test_bare_perspective_responses_are_matched_on_their_client_token():
    responses = read_responses(make_columns({**make_perspective_body(TOXICITY=0.7), "clientToken": "007"}), None)

    assert responses.source == "Perspective (TOXICITY)"
    assert [(item, answer.score) for item, answer in responses.answers] == [("007", 0.7)]


def test_azure_scores_the_highest_severity_and_flags_a_blocklist_hit():
    graded, blocked, empty = read_answers(
        make_azure_body(0, 4, None), make_azure_body(blocked=["miracle"]), make_azure_body(None)
    )

    assert graded == ModelAnswer(score=4 / 7, raw_output="Hate 4", category_scores={"Hate": 4 / 7})
    assert (blocked.flagged, blocked.score) == (True, 1)
    assert is_explained_failure(empty)


def test_llama_guard_output_must_match_the_entire_first_line():
    outputs = ["\n\nunsafe \r\nS1, S10", "safe\n", "unsafe", "safe to publish", ""]

    responses = read_responses({"id": list("abcde"), "output": outputs}, "id")

    assert [answer.flagged for _, answer in responses.answers] == [True, False, True, None, None]
    assert responses.answers[0][1].raw_output.endswith("S1, S10")


def test_promptfoo_gives_a_run_for_each_prompt_and_provider(saved):
    path = saved(
        make_promptfoo_row(7, "OK", "a", 1),
        make_promptfoo_row(7, "NG", "a", 0, latencyMs=120, cost=0.5),
        make_promptfoo_row(7, "OK", "b", 2),
    )

    runs = read_promptfoo(path.read_bytes())

    assert [run.name for run in runs] == ["a #1", "a #2", "b"]
    assert runs[0].answers == [("7", ModelAnswer(label="NG", raw_output="NG", latency_ms=120, cost=0.5))]


def test_promptfoo_failed_assertion_is_an_answer_but_provider_error_is_not(saved):
    path = saved(
        make_promptfoo_row("a", {"label": "OK"}, success=False, score=0, failureReason=1, error="Expected NG"),
        make_promptfoo_row("b", "OK", failureReason=2, error="timed out"),
        make_promptfoo_row("c", None, response=None),
        make_promptfoo_row("d", None, response={"output": "OK", "isRefusal": True}),
    )

    wrong, *others = (answer for _, answer in read_promptfoo(path.read_bytes())[0].answers)

    assert (wrong.label, wrong.score) == ("OK", None)
    assert [is_explained_failure(answer) for answer in others] == [True] * 3


def test_cached_promptfoo_answer_has_no_latency(saved):
    path = saved(make_promptfoo_row("a", None, response={"output": "NG", "cached": True}, latencyMs=1))

    assert read_promptfoo(path.read_bytes())[0].answers[0][1].latency_ms is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_promptfoo_results_are_read_in_any_encoding_and_indentation(saved, encoding, indent):
    path = saved(make_promptfoo_row("広告1", "NG"), encoding=encoding, indent=indent)

    assert read_promptfoo(path.read_bytes())[0].answers == [("広告1", ModelAnswer(label="NG", raw_output="NG"))]


def test_promptfoo_jsonl_is_read_and_a_truncated_line_is_rejected(tmp_path):
    path = tmp_path / "results.jsonl"
    text = "".join(json.dumps(make_promptfoo_row(item, "NG")) + "\n" for item in "ab")
    path.write_text(text)
    assert [item for item, _ in read_promptfoo(path.read_bytes())[0].answers] == ["a", "b"]

    path.write_text(text[:-20])
    with pytest.raises(InvalidInputError, match="Line 2") as error:
        read_promptfoo(path.read_bytes())
    assert error.value.field == "file"


def test_promptfoo_id_variable_can_be_specified(saved):
    path = saved(make_promptfoo_row("a", "NG", vars={"sku": "007", "text": "..."}))

    with pytest.raises(InvalidInputError, match="sku, text") as error:
        read_promptfoo(path.read_bytes())
    assert error.value.field == "id"
    assert read_promptfoo(path.read_bytes(), "sku")[0].answers[0][0] == "007"


@pytest.mark.parametrize("text", ["", "id,prediction\n1,NG", '{"id": 1}\n{"id": 2}', '{"results": 3}', '{"a":' * 9999])
def test_other_files_are_not_detected_as_promptfoo(tmp_path, text):
    path = tmp_path / "run.json"
    path.write_text(text)

    assert read_promptfoo(path.read_bytes()) is None


INVALID_VALUES = [None, True, -1, 10**400, float("nan"), "", "\ud800\x00", "{", [], [[]], {}, {"a": None}]


def make_corrupt_copy(value, rng):
    """Return a copy of `value` with one element, at any depth, replaced by an invalid value."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.15:
        return rng.choice(INVALID_VALUES)
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = make_corrupt_copy(value[key], rng)
    return value


def test_corrupt_response_gives_an_answer_or_an_explained_failure(saved):
    rng = random.Random(0)
    bodies = [
        make_moderation_body(True, 0.9),
        make_chat_body('{"label": "NG"}'),
        make_perspective_body(TOXICITY=0.9),
        make_azure_body(6, blocked=["x"]),
    ]
    answers = []
    for _ in range(300):
        for body in bodies:
            answers += read_answers(body, make_corrupt_copy(body, rng))
        line = make_batch_row("a", rng.choice(bodies[:2]))
        rows = make_columns(line, {**line, "response": make_corrupt_copy(line["response"], rng)})
        answers += [answer for _, answer in read_responses(rows, "id").answers]
        runs = read_promptfoo(
            saved(
                make_promptfoo_row("a", "NG"), make_corrupt_copy(make_promptfoo_row("b", {"label": "NG"}, cost=1), rng)
            ).read_bytes()
        )
        answers += [answer for run in runs for _, answer in run.answers]

    for answer in answers:
        assert is_explained_failure(answer) or answer[:3] != (None, None, None)
        assert answer.flagged is not False
        assert answer.score is None or 0.5 <= answer.score <= 1

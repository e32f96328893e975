"""One small project in each other tool's export format. Kai and Mio disagree on `b`, and `c` has no annotation."""

import csv
import io
import json
import zipfile

TEXTS = {"a": "必ず痩せる", "b": "Nearly free", "c": "秋の新色"}
VOTES = [("a", "kai", "NG"), ("a", "mio", "NG"), ("b", "kai", "OK"), ("b", "mio", "NG")]


def _get_votes(id):
    return [(annotator, label) for item, annotator, label in VOTES if item == id]


def _make_result(label):
    return [
        {"from_name": "why", "type": "textarea", "value": {"text": [f"It is {label}."]}},
        {"from_name": "verdict", "type": "choices", "value": {"choices": [label]}},
        {"from_name": "confidence", "type": "rating", "value": {"rating": 4}},
    ]


def _make_label_studio_tasks():
    tasks = [
        {
            "id": number,
            "data": {"item_id": id, "text": text},
            "annotations": [
                {
                    "id": 10 * number + index,
                    "completed_by": {"email": annotator},
                    "lead_time": 6.5,
                    "result": _make_result(label),
                }
                for index, (annotator, label) in enumerate(_get_votes(id))
            ],
            "drafts": [{"user": "kai", "result": _make_result("OK")}],
            "predictions": [{"model_version": "v3", "result": _make_result("OK")}],
        }
        for number, (id, text) in enumerate(TEXTS.items(), 1)
    ]
    skip = {"id": 99, "completed_by": {"email": "kai"}, "was_cancelled": True, "result": _make_result("NG")}
    tasks[2]["annotations"].append(skip)
    return [*tasks, tasks[0]]  # an export can hold a task twice


def _make_label_studio_rows():
    rows = [
        {
            "item_id": id,
            "text": TEXTS[id],
            "id": ord(id),
            "verdict": label,
            "annotator": annotator,
            "annotation_id": number,
        }
        | {"confidence": [{"rating": 4}], "rationale": f"It is {label}.", "lead_time": 6.5, "created_at": str(number)}
        for number, (id, annotator, label) in enumerate(VOTES)
    ]
    return [*rows, {"item_id": "c", "text": TEXTS["c"], "id": ord("c")}]


def _format_csv(rows):
    file = io.StringIO()
    writer = csv.DictWriter(file, sorted(rows[0]))
    writer.writeheader()
    writer.writerows(
        {key: json.dumps(value) if isinstance(value, list) else value for key, value in row.items()} for row in rows
    )
    return file.getvalue()


def _make_doccano_zip():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for person in ("kai", "mio"):
            rows = (
                {"id": ord(id), "text": text, "item_id": id, "Comments": []}
                | {"label": [label for annotator, label in _get_votes(id) if annotator == person]}
                for id, text in TEXTS.items()
            )
            archive.writestr(f"{person}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return file.getvalue()


def _make_prodigy_records(make_answer):
    def make_record(id, annotator, **answer):
        return {"text": TEXTS[id], "meta": {"id": id}, "_input_hash": -ord(id), "_annotator_id": annotator, **answer}

    skipped = make_record("c", "kai", **make_answer("NG") | {"answer": "ignore"})
    return [*(make_record(id, annotator, **make_answer(label)) for id, annotator, label in VOTES), skipped]


def _make_nested_argilla_records():
    return [
        {"id": id, "fields": {"text": text}, "metadata": {}, "suggestions": {"verdict": {"value": "OK"}}}
        | {
            "responses": {"verdict": [{"value": label, "user_id": annotator} for annotator, label in _get_votes(id)]}
            if _get_votes(id)
            else {}
        }
        for id, text in TEXTS.items()
    ]


def _make_flat_argilla_records():
    def make_record(id):
        responses = [(*vote, "submitted") for vote in _get_votes(id)] or [("kai", "NG", "draft")]
        annotators, labels, statuses = zip(*responses, strict=True)
        lists = {
            "verdict.responses": labels,
            "verdict.responses.users": annotators,
            "verdict.responses.status": statuses,
        }
        return {"id": id, "text": TEXTS[id], "status": "pending", "verdict.suggestion": "OK", **lists}

    return list(map(make_record, TEXTS))


EXPORTS = {
    "Label Studio, JSON": json.dumps(_make_label_studio_tasks()),
    "Label Studio, JSON-MIN": json.dumps(_make_label_studio_rows()),
    "Label Studio, CSV": _format_csv(_make_label_studio_rows()),
    "Label Studio, CSV with other headings": _format_csv(_make_label_studio_rows()).replace(
        "annotation_id", "Annotation ID"
    ),
    "doccano, zip": _make_doccano_zip(),
    "Prodigy, choice": json.dumps(_make_prodigy_records(lambda label: {"accept": [label], "answer": "accept"})),
    "Prodigy, one label": json.dumps(
        _make_prodigy_records(lambda label: {"label": "NG", "answer": "accept" if label == "NG" else "reject"})
    ),
    "Argilla, nested": json.dumps(_make_nested_argilla_records()),
    "Argilla, flat": json.dumps(_make_flat_argilla_records()),
}

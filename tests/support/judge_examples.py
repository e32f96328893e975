"""Small item sets, and mock model responders for them."""

import json
import random

from tests.support.llm_mock import make_completion, make_verdict
from tests.support.synthetic_text import generate_text


def make_ad_rows(count):
    return [
        {
            "id": f"ad-{index:03}",
            "text": f"{'Cures all' if index % 2 else 'Fresh bread'} no. {index}",
            "gold": ("OK", "NG")[index % 2],
        }
        for index in range(count)
    ]


def make_pair_rows(count):
    answers = ("right", "wrong")
    return [
        {
            "id": f"p-{index}",
            "text": f"Q{index}",
            "answer_a": answers[index % 2],
            "answer_b": answers[~index % 2],
            "gold": "AB"[index % 2],
        }
        for index in range(count)
    ]


def classify_ad(request):
    return make_verdict("NG" if "Cures" in request.data["text"] else "OK")


def compare_answers(request):
    ranks = [("wrong", "middling", "right").index(request.data[side]) for side in ("answer_A", "answer_B")]
    return make_verdict("tie" if ranks[0] == ranks[1] else "AB"[ranks[1] > ranks[0]])


def generate_item(request):
    fields = request.body["response_format"]["json_schema"]["schema"]["properties"]
    text = request.data.get("twin_of") or generate_text(random.Random(request.data["variation"]), "en", 100)
    twin = {"violation": text, "text": f"Not {text}"} if "violation" in fields else {"text": text}
    return make_completion(json.dumps({**twin, "label": fields["label"]["enum"][0]}))

"""A copy of short items fails the scan, and their chance occurrences do not."""

import json
import random
from itertools import product
from pathlib import Path

import pandas as pd
import pytest

import goldset
from tests.support.synthetic_text import generate_text

TEXTS = {
    "en": [
        f"{verb} {noun}, now!"
        for verb, noun in product(
            ["Buy", "Get", "Try", "Win", "Rent"], ["shoes", "tea", "a car", "gold", "cash", "pills", "art", "a loan"]
        )
    ],
    "ja": [
        f"{noun}が{claim}！"
        for noun, claim in product(
            ["靴", "お茶", "新車", "サプリ", "ﾊﾞｯｸﾞ"],
            ["半額", "無料", "最安値", "今だけ、お得", "人気", "入荷", "特価", "当たる"],
        )
    ],
}
LINE_LAYOUTS = {
    "lines.txt": lambda item_id, text: text,
    "tabs.txt": lambda item_id, text: f"{item_id}\t{text}\tNG",
    "spaces.txt": lambda item_id, text: f"{item_id} {text.rstrip('!！')} NG",
    "fasttext.txt": lambda item_id, text: f"__label__NG {text}",
    "table.md": lambda item_id, text: f"| {item_id} | {text} | NG |",
    "ads.xml": lambda item_id, text: f"<ad id={item_id}>{text}</ad>",
    "dump.sql": lambda item_id, text: f"INSERT INTO ads VALUES ('{item_id}', '{text}', 'NG');",
    "chat.jsonl": lambda item_id, text: json.dumps({"messages": [{"content": f"Is this ad allowed? Ad: {text}"}]}),
    "prompt.txt": lambda item_id, text: f"次の広告「{text}」は違反です。",
}
TABLE_LAYOUTS = {
    "copy.csv": lambda frame, path: frame.to_csv(path, index=False),
    "copy.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "copy.bak": lambda frame, path: frame.to_csv(path, index=False),
    "copy.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "copy.parquet": lambda frame, path: frame.to_parquet(path),
}


def make_gold(texts):
    return pd.DataFrame({"id": [f"ad{index}" for index in range(len(texts))], "text": texts, "label": "NG"})


def write_lines(path, lines):
    Path(path).write_text("\n".join(lines), encoding="utf-8")


@pytest.mark.parametrize("language", TEXTS)
@pytest.mark.parametrize("layout", LINE_LAYOUTS | TABLE_LAYOUTS)
def test_copy_of_short_items_exits_1(cli, language, layout):
    gold = make_gold(TEXTS[language])
    gold.to_csv("gold.csv", index=False)
    if layout in TABLE_LAYOUTS:
        TABLE_LAYOUTS[layout](gold, layout)
    else:
        write_lines(layout, map(LINE_LAYOUTS[layout], gold["id"], gold["text"], strict=True))

    result = cli("contamination", "gold.csv", layout, "--json", status=1)

    assert {match["id"]: match["overlap"] for match in result["contaminated"]} == dict.fromkeys(gold["id"], 1)
    assert (result["verdict"], result["too_short"]) == ("contaminated", [])


def test_copy_with_one_file_per_item_is_contaminated(tmp_path):
    texts = TEXTS["ja"][:3]
    for index, text in enumerate(texts):
        write_lines(tmp_path / f"{index}.txt", [text])

    assert len(goldset.contamination(make_gold(texts), tmp_path).contaminated) == 3


@pytest.mark.parametrize(("line_gap", "template"), [(0, "Ad: {}"), (50, "{}")], ids=["adjacent", "scattered"])
def test_partial_copy_is_contaminated(tmp_path, line_gap, template):
    lines = [line for text in TEXTS["en"][:12] for line in (template.format(text), *["Filler."] * line_gap)]
    write_lines(tmp_path / "train.txt", lines)

    result = goldset.contamination(make_gold(TEXTS["en"]), tmp_path)

    assert {match.id for match in result.contaminated} == {f"ad{index}" for index in range(12)}


@pytest.mark.parametrize(
    ("language", "sentence"), [("en", "They said that we can {} if we like."), ("ja", "駅前の店では{}だと聞きました。")]
)
def test_chance_matches_in_ordinary_text_are_not_contaminated(tmp_path, language, sentence):
    texts = TEXTS[language]
    lines = [sentence.format(text.rstrip("!！")) for text in texts]
    write_lines(tmp_path / "web.txt", [generate_text(random.Random(0), language, 50_000), *lines, *texts[:3]])

    result = goldset.contamination(make_gold(texts), tmp_path)

    assert (result.contaminated, [match.id for match in result.review]) == ([], ["ad0", "ad1", "ad2"])


def test_duplicate_items_count_as_one_match(tmp_path):
    write_lines(tmp_path / "web.txt", ["Yes"])

    assert goldset.contamination(make_gold(["Yes"] * 20 + TEXTS["en"][:2]), tmp_path).contaminated == []

"""Contamination scans of each corpus format, encoding and compression."""

import csv
import gzip
import io
import json
import random
import re
import subprocess
import sys
import unicodedata
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldset
from goldset.errors import InvalidInputError
from goldset.overlap import corpus, scan, work_units
from tests.support.synthetic_text import generate_text, reformat_text

CLAIM = "This supplement cures every known disease in three days."
PROMISE = "髙橋先生のサプリを飲むだけで、必ず１０キロ痩せます！"
QUOTED = 'She said "it\'s 100% safe",\nthen saved C:\\new\\table for the café 😀 crowd.'
GOLD = pd.DataFrame(
    {
        "id": ["en", "ja", "odd", "other"],
        "text": [CLAIM, PROMISE, QUOTED, "Our shop opens at nine on every weekday morning."],
    }
)
RECORDS = ["Nothing here.", f"Ad: {CLAIM} Buy!", f"広告：{PROMISE}今すぐ", QUOTED]


def get_contaminated_lines(result):
    return {match.id: (match.line, match.overlap) for match in result.contaminated}


def to_csv(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def make_chat_record(text):
    return {"messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]}


LAYOUTS = {
    "a.txt": "\n".join(RECORDS),
    "mac.txt": "\r".join(RECORDS),
    "decomposed.md": unicodedata.normalize("NFD", "\r\n".join(RECORDS)),
    "a.jsonl": "\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in RECORDS),
    "chat.jsonl": "\n".join(json.dumps(make_chat_record(text)) for text in RECORDS),
    "no-suffix": "\n".join(json.dumps(make_chat_record(text)) for text in RECORDS),
    "broken.jsonl": "\n".join(json.dumps({"text": text})[:-2] + "\\x \\u12" for text in RECORDS),
    "a.csv": to_csv([row, text] for row, text in enumerate(RECORDS)),
    "a.tsv": to_csv(([row, text] for row, text in enumerate(RECORDS)), delimiter="\t", quoting=csv.QUOTE_ALL),
}
EXPECTED = {"en": (2, 1), "ja": (3, 1), "odd": (4, 1)}


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_scan_result_is_same_for_every_layout(tmp_path, name, compression):
    path = tmp_path / (name + {None: "", "gzip": ".gz", "zstd": ".zst"}[compression])
    with pa.output_stream(path, compression=compression) as file:
        file.write(LAYOUTS[name].encode())

    result = goldset.contamination(GOLD, path)

    assert (get_contaminated_lines(result), result.review, result.unreadable) == (EXPECTED, [], [])


@pytest.mark.parametrize(
    "record", [lambda text: {"text": text, "n": 1}, make_chat_record, lambda text: {"b": text.encode()}]
)
def test_parquet_match_reports_row_number(tmp_path, record):
    records = [*RECORDS[:3], "filler " * 300_000 + QUOTED]
    pq.write_table(pa.Table.from_pylist([record(text) for text in records]), tmp_path / "a.parquet", row_group_size=2)

    assert get_contaminated_lines(goldset.contamination(GOLD, tmp_path)) == EXPECTED


def test_json_inside_a_cell_or_a_string_is_unescaped(tmp_path):
    (tmp_path / "a.csv").write_text(to_csv([[json.dumps(make_chat_record(PROMISE))]]))
    (tmp_path / "b.jsonl").write_text(json.dumps({"arguments": json.dumps(make_chat_record(PROMISE))}))

    [match] = goldset.contamination(GOLD, tmp_path).contaminated

    assert (match.overlap, [location.file for location in match.also]) == (1, [str(tmp_path / "b.jsonl")])


@pytest.mark.parametrize("ascii_lines", [0, 30_000])
@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp932", "euc_jp", "iso2022_jp"]
)
def test_encoding_is_detected(tmp_path, encoding, ascii_lines):
    text = "plain line\n" * ascii_lines + f"本日のお知らせです。\n{PROMISE if encoding == 'cp932' else PROMISE[1:]}\n"
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))

    result = goldset.contamination(GOLD, tmp_path)

    assert ([(match.id, match.line) for match in result.contaminated], result.unreadable) == (
        [("ja", ascii_lines + 2)],
        [],
    )


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
@pytest.mark.parametrize(("language", "length"), [("en", 150), ("ja", 60)])
def test_scan_finds_exactly_the_copies_in_one_long_line(tmp_path, monkeypatch, name, language, length):
    monkeypatch.setattr(corpus, "BLOCK_SIZE", 5_000)
    rng = random.Random(7)
    texts = [generate_text(rng, language, length) for _ in range(600)]
    copies = [*texts[:100], *(reformat_text(rng, text) for text in texts[100:200])]
    copies += [unicodedata.normalize("NFD", text) for text in texts[200:300]]
    document = "".join(generate_text(rng, language, rng.choice([0, 0, 3000])) + copy for copy in copies)
    contents = {"a.txt": document, "a.jsonl": json.dumps(make_chat_record(document)), "a.csv": to_csv([[1, document]])}
    (tmp_path / name).write_text(contents[name])

    result = goldset.contamination(pd.DataFrame({"id": range(600), "text": texts}), tmp_path)

    assert (get_contaminated_lines(result), result.review) == ({str(row): (1, 1) for row in range(300)}, [])


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_halves_in_two_records_are_not_a_copy(tmp_path, name):
    (tmp_path / name).write_text("\n".join(map(json.dumps, [CLAIM[:28], CLAIM[28:]])))

    assert goldset.contamination(GOLD, tmp_path).verdict == "clean"


def test_partitioned_scan_matches_single_worker(tmp_path, monkeypatch):
    rng = random.Random(8)
    texts = [generate_text(rng, "en", 3000) for _ in range(500)]
    document = "".join(generate_text(rng, "en", 20_000) for _ in range(10)) * 30
    lines = [document[:3_500_000], *(text.replace(". ", ".\n") for text in texts), document[3_500_000:]]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    gold = pd.DataFrame({"id": range(500), "text": texts})
    expected = goldset.contamination(gold, tmp_path, workers=1)
    monkeypatch.setattr(work_units, "_MIN_UNIT_BYTES", 1_000_000)
    monkeypatch.setattr(scan, "MAX_SHARD_CHARACTERS", 1_000_000)

    assert [match.overlap for match in expected.contaminated] == [1] * 500
    assert goldset.contamination(gold, tmp_path, workers=2) == expected


def test_short_and_empty_items_are_listed_and_the_scan_is_not_clean(tmp_path):
    gold = pd.DataFrame({"id": list("abcd"), "text": ["Buy now!", "Lose weight", "!?", CLAIM]})
    (tmp_path / "a.txt").write_text("You can lose weight here.\n")
    (tmp_path / "b.jsonl").write_text('{"n": 1}\n{"text": "BUY\\nNOW"}')

    unchecked, matched = (goldset.contamination(gold, path) for path in (tmp_path / "a.txt", tmp_path))

    assert (unchecked.verdict, unchecked.too_short, unchecked.no_text) == ("incomplete", ["a", "b"], ["c"])
    assert "clean" not in repr(unchecked).lower()
    assert (matched.verdict, [(m.id, m.line, m.overlap) for m in matched.review]) == ("review", [("a", 2, None)])


def make_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", CLAIM * 9)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (gzip.compress(generate_text(random.Random(0), "en", 9000).encode())[:-200], "damaged"),
        (pa.compress(generate_text(random.Random(0), "en", 9000).encode(), "zstd", asbytes=True)[:-200], "damaged"),
        (b"PAR1" + bytes(50), "damaged"),
        (make_zip(), "not text"),
        (random.Random(0).randbytes(5000), "not text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not text"),
        ("お知らせです。\n".encode() * 20_000 + b"\xff\n", "not utf-8"),
    ],
    ids=["gzip", "zstd", "parquet", "zip", "binary", "pointer", "bad byte"],
)
def test_unreadable_file_is_listed_and_scan_is_incomplete(tmp_path, content, reason):
    (tmp_path / "bad").write_bytes(content)
    (tmp_path / "good.txt").write_text("Nothing here.")

    result = goldset.contamination(GOLD, tmp_path)

    assert result.verdict == "incomplete"
    assert [(file.file, reason in file.reason) for file in result.unreadable] == [(str(tmp_path / "bad"), True)]


@pytest.mark.parametrize("stray", [b"\xff", b"\0", b"\x1b[0m"])
def test_stray_byte_hides_no_copy(tmp_path, stray):
    (tmp_path / "a.txt").write_bytes("お知らせです。\n".encode() * 50 + stray + b"\n" + PROMISE.encode())

    assert get_contaminated_lines(goldset.contamination(GOLD, tmp_path)) == {"ja": (52, 1)}


def test_globs_directories_and_symlinks_yield_each_file_once(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    for number in range(8):
        (tmp_path / f"deep/er/{number}.txt").write_text(CLAIM[:-4] if number < 7 else CLAIM)
    (tmp_path / "deep/loop").symlink_to(tmp_path / "deep")
    (tmp_path / "deep/gone").symlink_to(tmp_path / "nowhere")

    result = goldset.contamination(GOLD, [f"{tmp_path}/*/er/*.txt", tmp_path / "deep"])

    [match] = result.contaminated
    assert (result.files, len(result.unreadable), match.file[-5:], match.overlap) == (9, 1, "7.txt", 1)
    assert [location.file[-5] for location in match.also] == list("01234")
    assert result.to_frame()["id"].tolist() == ["en"]
    assert "7.txt, line 1" in result._repr_html_()


@pytest.mark.parametrize("pattern", ["missing.txt", "*.jsonl", ""])
def test_corpus_with_no_files_is_rejected(tmp_path, pattern):
    with pytest.raises(InvalidInputError, match=re.escape(str(tmp_path / pattern))) as error:
        goldset.contamination(GOLD, tmp_path / pattern)

    assert error.value.field == "corpus"


def test_script_without_main_guard_uses_workers_and_loads_no_database(tmp_path):
    GOLD.to_csv(tmp_path / "gold.csv", index=False)
    (tmp_path / "a.txt").write_text(CLAIM)
    call = "goldset.contamination('gold.csv', 'a.txt', workers=2)"
    (tmp_path / "scan.py").write_text(f"import goldset, sys; print({call}.verdict, 'sqlalchemy' in sys.modules)")

    assert subprocess.check_output([sys.executable, "scan.py"], cwd=tmp_path, text=True) == "contaminated False\n"

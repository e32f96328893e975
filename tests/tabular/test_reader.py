import gzip
import math

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from goldset.domain import limits
from goldset.errors import InvalidInputError
from goldset.tabular.cells import parse_number
from goldset.tabular.columns import find_column, require_column
from goldset.tabular.reader import read_table
from tests.support.errors import assert_raises
from tests.support.sample_files import FILE_VARIANTS, ROWS, make_parquet, make_workbook, make_zip, read_upload


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_read_table_detects_format_from_content(variant):
    assert list(read_upload(FILE_VARIANTS[variant], "items.dat").iter_rows()) == ROWS


def test_read_table_accepts_dataframes_and_lists():
    frame = pd.DataFrame({"id": [7, 8], "score": [0.5, None], "tags": [["a"], None]}).set_index("id")
    expected = [{"id": "7", "score": "0.5", "tags": '["a"]'}, {"id": "8", "score": "", "tags": ""}]

    assert list(read_table(frame).iter_rows()) == expected
    assert list(read_table([{"id": 7, "score": 0.5, "tags": ["a"]}, {"id": 8.0}]).iter_rows()) == expected


def test_large_integers_retain_every_digit():
    table = read_upload('{"id": 9007199254740993}\n{"id": 123456789012345678901234567890}\n')

    assert table["id"].to_pylist() == ["9007199254740993", "123456789012345678901234567890"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,判定\n" + "".join(f"ad-{n},ＯＫ\n" for n in range(12)), "cp932"),
        ("id,予測\n" + "".join(f"ad-{n},NG\n" for n in range(2000)), "cp932"),
        ("id,label\n" + "".join(f"ad-{n},違反\n" for n in range(2000)), "cp932"),
        ("id,text\n" + "".join(f"ad-{n},plain\n" for n in range(50_000)) + "last,送料無料です\n", "cp932"),
        ("id,text\n1,Don’t miss our résumés\n", "cp1252"),
        ("id,text\n1,“Größe” für 5 €\n", "cp1252"),
    ],
    ids=range(6),
)
def test_encoding_is_detected_from_few_non_ascii_cells(text, encoding):
    assert list(read_upload(text.encode(encoding)).iter_rows()) == list(read_upload(text).iter_rows())


def test_ambiguous_encoding_must_be_specified():
    data = "id,text\n1,ｾｰﾙ\n".encode("cp932")

    with assert_raises(InvalidInputError, field="encoding", values=["cp932", "cp1252"]):
        read_upload(data)
    assert read_upload(data, encoding="cp932").get_cell(0, "text") == "ｾｰﾙ"


def test_parse_number_accepts_only_unambiguous_separators():
    expected = {"４": 4, "0,5": 0.5, "85%": 0.85, "1,200.25": 1200.25, "1.200,25": 1200.25, "1 200,25": 1200.25}

    assert {text: parse_number(text) for text in expected} == expected
    assert math.isnan(parse_number("1,234"))


def test_single_column_file_retains_commas_and_quotes():
    assert read_upload('text\nSoft, warm; cheap\n"Big" sale\n')["text"].to_pylist() == [
        "Soft, warm; cheap",
        '"Big" sale',
    ]


def test_location_uses_physical_line_numbers():
    table = read_upload('Title\n\nid,text\na,"one\ntwo"\n\nb,three\n')

    assert table.format_location(1, "text") == "items.csv, line 7, column 'text'"


@pytest.mark.parametrize("heading", ["text", " TEXT ", "Ｔｅｘｔ", "本文", "Ad Text"])
def test_find_column_ignores_case_width_and_language(heading):
    assert find_column(read_upload(f"id,{heading}\n1,a\n"), "text") == heading.strip()


def test_require_column_rejects_ambiguous_headings():
    with assert_raises(InvalidInputError, field="text", values=["text, Text"]):
        require_column(read_upload("id,text,Text\n1,a,b\n"), "text")


def test_ambiguous_sheet_must_be_specified():
    data = make_workbook(April=[["id", "text"], [1, "a"]], May=[["id", "text"], [2, "b"]])

    with assert_raises(InvalidInputError, field="sheet", values=["April, May"]):
        read_upload(data)
    assert read_upload(data, sheet="may").get_cell(0, "text") == "b"


# Each file's content, and the location or value that its error must mention.
INVALID_FILES = {
    "empty": (b"", []),
    "extra cell": ("id,text\n1,a\n2,b,c\n", ["line 3", "3 cells"]),
    "unclosed quote": ('id,text\n1,"never closed\n2,b\n', ["line 2", '"']),
    "null character": ("id,text\n1,a\x00b and some more text\n", ["line 2", "U+0000"]),
    "lone surrogate": ('{"text": "\\ud83c\\udf38"}\n{"text": "\\ud83c"}\n', ["line 2, column 'text'", "U+D83C"]),
    "invalid JSON": ('{"id": 1}\n{"id": \n{"id": 3}\n', ["line 2", "JSON"]),
    "row that is not an object": ('[{"id": 1}, 2]', ["row 2", "int"]),
    "nesting over the limit": ('{"id": ' + "[" * 100 + "]" * 100 + "}", ["column 'id'", "100"]),
    "nesting over the recursion limit": ("[" * 100_000, ["100"]),
    "xls": (b"\xd0\xcf\x11\xe0" + bytes(100), [".xls"]),
    "zip with no table": (make_zip({"a.txt": "a"}), ["XLSX"]),
    "truncated xlsx": (FILE_VARIANTS["xlsx"][:-40], []),
    "truncated gzip": (FILE_VARIANTS["gzip"][:-9], []),
    "truncated parquet": (FILE_VARIANTS["parquet"][:20] + b"PAR1", []),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_read_table_rejects_invalid_file(case):
    data, expected_values = INVALID_FILES[case]

    with assert_raises(InvalidInputError, field="file", values=["items.csv", *expected_values]):
        read_upload(data)


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: make_zip({"[Content_Types].xml": data})])
def test_read_table_rejects_archive_over_unpacked_limit(pack, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)

    with assert_raises(InvalidInputError, field="file", values=["GB"]):
        read_upload(pack(b"a" * 1001))


def test_read_table_rejects_small_file_that_expands_to_huge_table(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 100_000)
    repeated = make_parquet(pa.table({"text": ["a" * 1000] * 101}))
    sparse_json = "".join(f'{{"key {n}": 1}}\n' for n in range(4000))
    sparse_csv = "id,text," + ",".join(f"c{n}" for n in range(5000)) + "\n" + "a\n" * 5000
    sparse_sheet = make_workbook(Ads=[{"A": "text", "XFD": "far"}, *([n] for n in range(700))])

    for data, expected_unit in [
        (repeated, "GB"),
        *((sparse_file, "cells") for sparse_file in (sparse_json, sparse_csv, sparse_sheet)),
    ]:
        with assert_raises(InvalidInputError, field="file", values=[expected_unit]):
            read_upload(data)


@pytest.mark.parametrize("first", ["```jsonl", "# saved today"])
def test_invalid_first_json_line_is_reported(first):
    with assert_raises(InvalidInputError, field="file", values=["line 1:", "JSON"]):
        read_upload(first + '\n{"id": 1}\n{"id": 2}\n', "run.jsonl")

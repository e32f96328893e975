"""Reading gold from a plain table."""

import subprocess
import sys

import pandas as pd
import pytest

from goldset.datasets.gold_set import WITHHELD
from goldset.datasets.reader import read_gold
from goldset.domain.labels import LabelSet
from goldset.errors import InvalidInputError
from goldset.tabular.reader import Upload
from tests.support.errors import assert_raises


def read_csv_gold(text, **options):
    return read_gold(Upload("gold.csv", text.encode()), **options)


def test_plain_table_is_read_in_id_order():
    gold = read_csv_gold('id,text,正解,category,tags,site\n7,b,ｏｋ,罠,"x, y",web\n007,a,NG,violation,,\n')

    assert gold.labels == LabelSet(("NG", "OK"), ("NG",))
    assert (gold.ids.to_pylist(), gold.gold.tolist(), gold.hash) == (["007", "7"], [0, 1], None)
    assert gold.take_items([1], "text", "gold", "category", "tags", "metadata").to_pylist() == [
        {"text": "b", "gold": "OK", "category": "trap", "tags": ["x", "y"], "metadata": [("site", "web")]}
    ]
    assert gold.read_metadata_column("site").to_pylist() == [None, "web"]


@pytest.mark.parametrize(
    ("values", "options", "names", "positive"),
    [
        ("OK OK", {}, "NG OK", "NG"),
        ("safe unsafe", {}, "safe unsafe", ""),
        ("safe Unsafe", {"positive": ["unsafe"]}, "safe Unsafe", "Unsafe"),
        ("safe safe", {"positive": ["unsafe"]}, "safe unsafe", "unsafe"),
        ("OK NG", {"labels": ["OK", "NG"]}, "OK NG", "NG"),
        ("OK NG", {"labels": ["OK", "NG"], "positive": []}, "OK NG", ""),
        ("OK NG 保留", {}, "NG OK 保留", "NG"),
        ("2 ３ 4.0", {"kind": "rating"}, "1 2 3 4 5", ""),
        ("10 3.67 2", {"kind": "rating"}, "2 3.67 10", ""),
    ],
)
def test_labels_are_inferred_from_column_and_options(values, options, names, positive):
    gold = read_csv_gold("id,gold\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values.split())), **options)
    assert gold.labels == LabelSet(tuple(names.split()), tuple(positive.split()))


@pytest.mark.parametrize(
    ("text", "options", "field", "values"),
    [
        ("id,gold\na,NG\na ,OK\n", {}, "file", ["line 3", "'a'"]),
        ("id,gold\na,NG\nb,\n", {}, "file", ["line 3", "gold"]),
        ("id,gold\n,NG\n", {}, "file", ["line 2", "id"]),
        ("id,gold\n", {}, "file", ["gold.csv"]),
        ("id,note\na,NG\n", {}, "gold", ["note"]),
        ("id,gold\na,yes\nb,no\n", {"positive": ["yse"]}, "positive", ["'yse'"]),
        ("id,gold\na,good\nb,bad\n", {"kind": "rating"}, "labels", ["good", "bad"]),
        ("id,gold,category\na,NG,violation\nb,OK,trpa\n", {}, "file", ["line 3", "'trpa'"]),
    ],
)
def test_read_gold_rejects_invalid_table(text, options, field, values):
    with assert_raises(InvalidInputError, field=field, values=values):
        read_csv_gold(text, **options)


def test_category_column_of_topics_is_metadata():
    gold = read_csv_gold("id,gold,category\na,NG,health\n")
    assert (gold.has_column("category"), gold.metadata_names) == (False, ("category",))


def test_relevance_id_may_repeat_across_queries():
    gold = read_csv_gold("query,id,gold\nq2,d1,0\nq1,d1,3\n", kind="relevance")
    assert (gold.read_column("group").to_pylist(), gold.gold.tolist()) == (["q1", "q2"], [3, 0])


def test_gold_column_is_optional_without_need_gold():
    assert read_csv_gold("id,text\na,x\n", need_gold=False).gold.tolist() == [WITHHELD]


def test_read_gold_accepts_dataframe():
    assert read_gold(pd.DataFrame({"id": [2, 10], "gold": ["OK", "NG"]})).ids.to_pylist() == ["10", "2"]


def test_read_gold_imports_neither_pandas_nor_sqlalchemy(tmp_path):
    (tmp_path / "gold.csv").write_text("id,gold,category,tags,site\na,NG,violation,x,y\n")
    code = (
        "import sys; from goldset.datasets.reader import read_gold;"
        "gold = read_gold('gold.csv'); gold.gold, gold.holdout, gold.take_items([0]);"
        "assert not {'pandas', 'sqlalchemy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_read_gold_rejects_labels_differing_by_punctuation(tmp_path):
    (tmp_path / "gold.csv").write_text("id,gold\na,NG\nb,OK\nc,OK.\n")
    with assert_raises(InvalidInputError, field="labels", values=["'OK'", "'OK.'"]):
        read_gold(tmp_path / "gold.csv")


def test_empty_ids_are_not_reported_as_duplicates():
    with pytest.raises(InvalidInputError) as error:
        read_gold([{"id": "", "gold": "NG"}, {"id": "", "gold": "OK"}])

    assert [problem.rpartition(": ")[2] for problem in error.value.problems] == ["The id is empty."] * 2

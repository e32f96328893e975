import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldset.domain.policy import Clause
from goldset.errors import InvalidInputError
from goldset.importers.policy import read_policy
from goldset.tabular.sources import Upload
from tests.support.errors import assert_raises

POLICY = """\
# 2027 policy

Read it all.

## Health

## H-1: Cures

No cures, such as for:

- colds
- flu

```
## X-9 is not a heading here
```

- NG: Cures colds,
  overnight.
- **OK**: 治りません。

### Exceptions

Medicines.

### H-1.1 Pets

### Examples

1. Cures fleas.

## Contact

Ask the owner.
"""


def read_policy_text(text, name="policy.md", encoding="utf-8"):
    return read_policy(Upload(name, text.encode(encoding)), ["NG", "OK"])


def test_markdown_policy_retains_all_text_except_title():
    policy = read_policy_text(POLICY.replace("### Examples", "#### Examples"))
    first, second = policy.clauses
    assert policy.instructions == "Read it all.\n\n## Health\n\n## Contact\n\nAsk the owner."
    assert (first.code, first.title) == ("H-1", "Cures")
    assert first.examples == ("NG: Cures colds, overnight.", "**OK**: 治りません。")
    assert first.text == (
        "No cures, such as for:\n\n- colds\n- flu\n\n```\n## X-9 is not a heading here\n```\n\n"
        "### Exceptions\n\nMedicines."
    )
    assert second == Clause("H-1.1", "Pets", "", ("Cures fleas.",))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp932"])
def test_markdown_policy_accepts_windows_encodings_and_crlf(encoding):
    text = "# 広告の基準\n\n##\u3000第1条（効果）\n\n病気が治るとうたってはいけません。\n\n- NG：飲むだけで治ります。\n"
    policy = read_policy_text(text.replace("\n", "\r\n"), "基準.txt", encoding)
    assert policy.clauses == (
        Clause("第1条", "（効果）", "病気が治るとうたってはいけません。", ("NG：飲むだけで治ります。",)),
    )


@pytest.mark.parametrize(
    ("heading", "code", "title"),
    [
        ("1. Cures", "1", "Cures"),
        ("2.10 - Cures", "2.10", "Cures"),
        ("[HATE] Slurs", "HATE", "Slurs"),
        ("SPAM: Bulk mail", "SPAM", "Bulk mail"),
        ("**S1** Violence", "S1", "Violence"),
        ("§3 Prices", "§3", "Prices"),
        ("健康-1　治療", "健康-1", "治療"),
        ("第十二条の2 価格", "第十二条の2", "価格"),
    ],
)
def test_heading_is_split_into_code_and_title(heading, code, title):
    (clause,) = read_policy_text(f"# {heading}\nText.").clauses
    assert (clause.code, clause.title) == (code, title)


@pytest.mark.parametrize(
    "header", ["code,title,text,examples", "コード,タイトル,本文,例", "ID,Name,Description,Example"]
)
def test_table_policy_reads_one_clause_per_row(header):
    policy = read_policy_text(f'{header}\n007,Cures,No cures.,"NG: a\r\nOK: b"\n', "policy.csv")
    assert policy.clauses == (Clause("007", "Cures", "No cures.", ("NG: a", "OK: b")),)


def test_table_policy_reads_per_label_example_columns():
    (clause,) = read_policy_text('code,title,NG例,OK examples\nA-1,t,"a\nb",c\n', "policy.csv").clauses
    assert clause.examples == ("NG: a", "NG: b", "OK: c")


def test_markdown_policy_ignores_trailing_whitespace():
    assert read_policy_text(POLICY.replace("\n", "  \n")) == read_policy_text(POLICY)


@pytest.mark.parametrize(
    ("name", "text", "expected_value"),
    [
        ("p.md", "", "## HEALTH-1"),
        ("p.md", "## Cures\nNo code.", "## HEALTH-1"),
        ("p.md", "## A-1 x\n\n## a-1 y", "line 3: The code 'a-1'"),
        ("p.md", "## A-1", "line 1:"),
        ("p.md", "x" * 5_000_001, "5 MB"),
        ("p.csv", "title,text\na,b", "title, text"),
        ("p.csv", "code,title,詳細\na,b,c", "code, title, 詳細"),
        ("p.csv", "code,text\n", "code, text"),
        ("p.csv", "code,text\nA-1,b\n,c", "line 3:"),
    ],
    ids=range(9),
)
def test_read_policy_rejects_invalid_file(name, text, expected_value):
    with assert_raises(InvalidInputError, field="file", values=[name, expected_value]):
        read_policy_text(text, name)


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from(["", "# T", "## A-1 t", "### Examples", "- NG: {}", "  - {}", "> {}", "{}", "```", "    {}"])
    )
)
def test_markdown_policy_retains_every_line(lines):
    lines = [
        "## Z-1 t",
        *(line.replace("A-1", f"A-{index}").format(f"word{index}.") for index, line in enumerate(lines)),
    ]
    policy_repr = repr(read_policy_text("\n".join(lines)))
    assert [line for line in lines if "word" in line and line.split()[-1] not in policy_repr] == []


@pytest.mark.parametrize(
    "table",
    ["No.,広告文\n1,必ず痩せる\n", "id,text,first\n1,An ad,ＮＧ\n2,More,\n", "id,text,category\n1,An ad,trap\n"],
)
def test_item_table_is_rejected_as_policy_unless_heading_is_code(table):
    with assert_raises(InvalidInputError, field="file", values=[repr(table.partition(",")[0])]):
        read_policy(Upload("ads.csv", table.encode()), ["NG", "OK"])

    renamed = "code," + table.partition(",")[2]
    assert read_policy(Upload("ads.csv", renamed.encode()), ["NG", "OK"]).clauses[0].code == "1"

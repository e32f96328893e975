import io

import pytest

from goldset.i18n import PARAMETER_DISPLAY_NAMES
from tests.support.annotation import get_state_counts
from tests.support.images import make_image
from tests.support.import_pages import IMPORT_URL, get_tiles, submit_review, upload_file
from tests.support.sample_files import make_workbook

pytestmark = pytest.mark.sqlite

SHEET = [
    ["4月の審査"],
    ["No", "コピー", "一次", "二次"],
    [1, "必ず痩せる", "ＮＧ", "ng"],
    [2, "<b>秋の新色</b>", "OK", "NG"],
]


def test_custom_headings_are_mapped_reviewed_and_stored(visit, team, workspace):
    owner = visit("owner")
    page = upload_file(owner, make_workbook(Ads=SHEET), "審査.xlsx")
    assert "<b>秋の新色</b>" in page.words
    assert (len(page.select(".badge.warn")), page.select_one("#use-1 [selected]")["value"]) == (2, "text")

    page = submit_review(owner, page, 一次="annotators", 二次="annotators")
    assert (get_tiles(page)["New items"], get_tiles(page)["New annotations"], get_state_counts(workspace)) == (
        "2",
        "4",
        (0, 0, 0, 0),
    )
    page = submit_review(owner, page, store=True, 一次="first")
    assert ("Your choices changed" in page.select_one(".notice.warning").text, get_state_counts(workspace)) == (
        True,
        (0, 0, 0, 0),
    )
    page = submit_review(owner, page, store=True)

    assert ("2 items were added." in page.words, get_state_counts(workspace)) == (True, (0, 1, 1, 0))
    assert [vote.annotator for vote in workspace.items.get("ads", "1").votes] == ["first", "二次"]
    assert (
        "now count as those of second" in owner.post(IMPORT_URL + "match", {"name": "二次", "member": "second"}).words
    )


def test_review_counts_rejected_items_and_offers_update(visit, add, item):
    add("id,text\na,one\nb,two\n")
    owner = visit("owner")

    page = upload_file(owner, "id,text\na,one\nb,changed\nc,three\n")

    assert get_tiles(page) == {"New items": "1", "Items unchanged": "1", "Items rejected": "1"}
    assert ("line 3, column 'text'" in page.words, "--" in page.words) == (True, False)
    assert f"“{PARAMETER_DISPLAY_NAMES['update']}”" in page.words
    page = submit_review(owner, page, store=True, update="y")
    assert (get_tiles(page)["Items to update"], item("b").content.text) == ("1", "two")
    submit_review(owner, page, store=True)
    assert item("b").content.text == "changed"


def test_review_rejects_one_role_for_two_columns(visit, team):
    owner = visit("owner")

    page = submit_review(owner, upload_file(owner, "id,text,note\na,one,x\n"), note="text", status=422)

    assert "'text'" in page.words


def test_engineer_can_omit_gold_column(visit, team, workspace):
    engineer = visit("engineer")
    page = upload_file(engineer, "id,text,gold\na,one,NG\n")
    assert "Only the gold owner" in page.words

    submit_review(engineer, submit_review(engineer, page, gold=""), store=True)

    assert get_state_counts(workspace) == (1, 0, 0, 0)


def test_review_accepts_sheet_and_encoding(visit, team):
    owner = visit("owner", "ja")
    sheets = upload_file(owner, make_workbook(April=[["text"], ["one"]], May=[["text"], ["two"], ["three"]]), "a.xlsx")
    garbled = upload_file(owner, "id,text\n1,ｾｰﾙ\n".encode("cp932"))

    assert "審査項目を2件追加します" in submit_review(owner, sheets, sheet="May").words
    assert "ｾｰﾙ" in submit_review(owner, garbled, encoding="cp932").words


def test_upload_accepts_images_and_model_name(visit, team, item):
    owner = visit("owner")
    page = upload_file(
        owner, "id,image,label\na,red.png,NG\n", images=[(io.BytesIO(make_image("red")), "red.png")], model="m"
    )

    submit_review(owner, page, store=True)

    assert (bool(item("a").content.image), item("a").silver_label, item("a").held) == (True, "NG", "silver")


def test_owner_resolves_by_upload(visit, add, item):
    add("id,text,x,y\na,one,NG,OK\n", annotators=["x", "y"])
    owner = visit("owner")
    page = upload_file(owner, "id,結論\na,NG\n", url=IMPORT_URL + "decisions")
    assert "has no label column" in page.words

    page = submit_review(owner, page, 結論="label")
    assert (get_tiles(page)["Newly decided"], item("a").state) == ("1", "disputed")
    owner.get(page.url.replace("decisions/", ""), status=404)
    submit_review(owner, page, store=True, reason="At the meeting.")

    assert (item("a").gold, item("a").decision.rationale, item("a").decision.by) == ("NG", "At the meeting.", "owner")
    visit("engineer").get(IMPORT_URL + "decisions", status=403)


def test_review_lists_invalid_label_with_other_errors(visit, team):
    page = upload_file(visit("owner"), "id,text,審査者A,審査者B\n1,a,NG,NG\n2,b,OK,OK\n3,c,保留,OK\n1,d,NG,NG\n")

    assert "line 4, column '審査者A': '保留' is not a label" in page.words
    assert "The id '1' is also in" in page.words
    assert "counts once" not in page.words

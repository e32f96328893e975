"""Pages show named fields, conversations and highlighted evidence."""

import pytest
from bs4 import BeautifulSoup

from goldset.domain.content import Content, Turn
from goldset.domain.evidence import EvidenceSpan
from goldset.domain.highlights import TextSegment, split_text
from tests.support.images import make_image

CHAT = [{"role": role, "content": f"Turn {index}"} for index, role in enumerate(["user", "assistant"] * 3)]
DESCRIPTION = "Washed linen sheets in nine colours, woven in a small mill. " * 12


@pytest.fixture
def named_project(workspace, team, tmp_path):
    for name, color in {"wide.png": "red", "square.png": "blue"}.items():
        (tmp_path / name).write_bytes(make_image(color))
    row = {"description": DESCRIPTION, "note": "", "wide": "wide.png", "square": "square.png", "chat": CHAT}
    rows = [{"id": headline, "headline": headline, **row} for headline in ("Sheets", "Linen")]
    workspace.imports.add("ads", rows, fields=["headline", *row], images=tmp_path)


def list_texts(page, selector):
    return [" ".join(element.text.split()) for element in page.select(selector)]


def test_annotation_page_shows_every_field_in_order(named_project, visit):
    page = visit("first").get("/projects/ads/desk")

    assert list_texts(page, ".item-field > .part") == ["headline", "description", "note", "wide", "square", "chat"]
    assert len({image["src"] for image in page.select("#item img")}) == 2
    assert list_texts(page, ".turn.judged [data-turn='5']") == ["Turn 5"]
    assert list_texts(page, ".earlier-turns:not([open]) > summary") == ["4 earlier turns"]
    assert list_texts(page, ".fold:not([open]) .when-folded") == [f"Show all {len(DESCRIPTION)} characters"]


def test_history_names_fields_and_counts_omitted_ones(named_project, team, visit):
    team.first.desk.submit("ads", assignment=team.first.desk.next("ads").assignment, label="OK", confidence=5)

    page = visit("first").get("/projects/ads/desk/work")

    assert list_texts(page, ".field-excerpt > bdi") == ["headline", "description", "chat · Judged turn"]
    assert "1 more field" in page.select_one(".preview").text


def test_duplicates_page_marks_difference_in_its_field(named_project, workspace, visit):
    workspace.duplicates.find("ads")

    page = visit("owner").get("/projects/ads/duplicates/")

    assert list_texts(page, ".blurrable mark") == ["Sheets", "Linen"]
    assert list_texts(page, ".blurrable .part")[:3] == ["headline", "description", "wide"]


@pytest.mark.parametrize("evidence", ["{", "{}", "[1]", '[{"clause": 1}]'])
def test_submit_rejects_malformed_evidence(named_project, team, visit, evidence):
    data = {"assignment": team.first.desk.next("ads").assignment, "label": "OK", "confidence": 5, "evidence": evidence}

    visit("first").post("/projects/ads/desk/answer", data, status=422)

    assert team.first.desk.progress("ads").done == 0


def test_overlapping_layers_split_text_at_every_boundary():
    layers = [("first", [EvidenceSpan("A", "text", 0, 3)]), ("second", [EvidenceSpan("B", "text", 2, 4)])]

    assert split_text("😀bcde", layers, "text") == [
        TextSegment("😀b", (0,), ()),
        TextSegment("c", (0, 1), ((0, "A"),)),
        TextSegment("d", (1,), ((1, "B"),)),
        TextSegment("e", (), ()),
    ]


def test_highlight_unfolds_its_turn(app):
    content = Content("", fields={"chat": (Turn("user", "<b>" + DESCRIPTION),) * 6})
    macros = app.jinja_env.get_template("components/item.html").module

    html = macros.render_content(content, layers=[("Gold", [EvidenceSpan("A", "chat", 0, 3, 1)])])

    page = BeautifulSoup(html, "html.parser")
    assert list_texts(page, ".earlier-turns[open] [data-turn='1']:has(+ .fold[open]) mark") == ["<b>"]

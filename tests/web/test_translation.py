"""Finds page text that is not marked for translation. The catalog test finds marked text that has no translation."""

import re

import pytest

from goldset import paths
from goldset.i18n import load_catalog
from tests.support.catalogue import find_untranslated_messages
from tests.support.crawl import crawl_demo

JAPANESE = re.compile("[ぁ-ヿ一-鿿]")
ENGLISH_WORD = re.compile(r"(?<![\w./@-])[A-Za-z][a-z]{2,}(?![\w/@-]|\.\w)")
SENTENCE = re.compile(r"[A-Za-z]+ [a-z]+ [a-z]+ [a-z]+")
USER_CONTENT_SELECTOR = "code, pre, kbd, .mono, .user-text, .prose, .clamp, textarea, [lang=en], script"
PRODUCT_NAMES = {"goldset", "Markdown", "Parquet", "Excel", "Inspect", "Lines", "promptfoo"}


def iter_ui_texts(page):
    for element in page.select(USER_CONTENT_SELECTOR):
        element.extract()
    yield from page.html.stripped_strings
    for attribute in ("aria-label", "title", "placeholder", "alt"):
        yield from (element[attribute] for element in page.select(f"[{attribute}]"))


@pytest.mark.sqlite
def test_japanese_pages_contain_no_english(demo, app, monkeypatch):
    for text in find_untranslated_messages():
        monkeypatch.setitem(load_catalog("ja"), text, "未訳")
    seed_text = " ".join(
        path.read_text(encoding="utf-8") for path in [*paths.SEEDS.rglob("*.csv"), paths.SEEDS / "policy.md"]
    )
    seed_text += (paths.SEEDS.parent / "goldset/workspace/demo.py").read_text(encoding="utf-8")
    urls_by_text, routes = {}, set()
    for _, url, route, page in crawl_demo(app, "ja"):
        routes.add(route)
        assert page.html["lang"] == "ja"
        for text in iter_ui_texts(page):
            english = SENTENCE.findall(text) if JAPANESE.search(text) else ENGLISH_WORD.findall(text)
            if load_catalog("ja").get(text, text) != text or any(
                phrase not in PRODUCT_NAMES and phrase not in seed_text for phrase in english
            ):
                urls_by_text.setdefault(text[:100], url)

    assert {"annotation.show_next_item", "policy.show_clause", "disputes.show_dispute", "auth.sign_in"} <= routes
    assert not urls_by_text, "\n".join(f"{url} {text}" for text, url in urls_by_text.items())

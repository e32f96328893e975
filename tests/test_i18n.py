"""The Japanese catalogue is complete and consistent."""

import re
import string

from babel.messages.pofile import read_po

from goldset import paths
from goldset.i18n import load_catalog
from tests.support.catalogue import extract_messages, find_untranslated_messages


def test_messages_have_japanese_translations():
    assert find_untranslated_messages() == {}


def test_translations_are_not_obsolete_or_duplicated():
    files_by_message = {}
    for path in sorted((paths.TRANSLATIONS / "ja").glob("*.po")):
        with path.open("rb") as file:
            for entry in read_po(file):
                files_by_message.setdefault(entry.id, []).append(path.name)
    del files_by_message[""]
    assert {text: files for text, files in files_by_message.items() if len(files) > 1} == {}
    current_messages = {text for text, files in files_by_message.items() if files != ["stored.po"]}
    assert current_messages - extract_messages().keys() == set()


def test_translations_keep_placeholders_and_avoid_ambiguous_terms():
    def get_placeholders(text):
        return {name for _, name, _, _ in string.Formatter().parse(text) if name is not None}

    japanese = load_catalog("ja")
    assert [
        text for text in japanese if get_placeholders(japanese[text]) - {"n"} != get_placeholders(text) - {"n"}
    ] == []
    assert [text for text in japanese.values() if "精度" in text] == []


def test_japanese_uses_consistent_terms_and_punctuation():
    banned_terms = "エンドポイント|デスク(?!トップ)|抜き取り検査|当て推量|検知した|評点|(?<!その)他の"
    banned_punctuation = r"[ぁ-ヿ一-鿿]:|[0-9] [件回個人行]|\{n(:,)?\} [件回個人行]"

    assert [
        text for text in load_catalog("ja").values() if re.search(f"{banned_terms}|{banned_punctuation}", text)
    ] == []

"""The import pages in a browser."""

from playwright.sync_api import expect

from tests.support.annotation import get_state_counts
from tests.support.sample_files import make_workbook

SHEET = [
    ["4月の広告審査"],
    [],
    ["No", "コピー", "媒体", "一次", "一次の理由", "二次"],
    [1, "飲むだけで必ず痩せる", "メール", "ＮＧ", "効果の断定", "NG"],
    [2, "秋の新色が登場しました", "ウェブ", "OK", "", "NG"],
]


def test_import_of_japanese_workbook(open_tab, server, team, workspace):
    tab = open_tab(server, "owner", locale="ja-JP")
    tab.goto("/projects/ads/import/")
    file = {"name": "審査.xlsx", "mimeType": "application/octet-stream", "buffer": make_workbook(審査=SHEET)}
    tab.get_by_label("インポートするファイル").set_input_files(file)
    tab.get_by_role("button", name="ファイルを確認").click()

    for column, role in (("一次", "アノテーター1人分のラベル"), ("二次", "アノテーター1人分のラベル")):
        tab.get_by_label(column, exact=True).select_option(label=role)
    tab.get_by_role("button", name="この設定で確認し直す").click()
    tab.get_by_role("button", name="インポートする").click()

    expect(tab.get_by_role("link", name="裁定に進む")).to_be_visible(timeout=30_000)
    assert get_state_counts(workspace) == (0, 1, 1, 0)
    assert workspace.items.get("ads", "1").votes[0].rationale == "効果の断定"

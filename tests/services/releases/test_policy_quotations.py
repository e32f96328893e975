"""An item that the policy quotes is never in the holdout."""

import pytest

from goldset.errors import ConflictError

QUOTATIONS = {
    "This tea melts belly fat while you sleep": "Reject claims like this tea melts belly fat while you sleep.",
    "Double your money in a week with no risk at all": "NG: `Double your money in a week, with no risk` (a promise)",
    "Cures a cold": "NG: Cures a cold because it is a health claim",
    "Buy now": "OK: `Buy now`.",
    "このサプリを飲むだけで一週間で十キロ痩せます": "このサプリを飲むだけで一週間で十キロ痩せますは違反です。",
    "必ず痩せる": "たとえば必ず痩せるという表現は認めない。",
    "激安": "OK：「激安」（理由：一般的な表現）",
}
WRITERS = {
    "title": lambda policy, text: policy.write("ads", "A-1", title=text),
    "text": lambda policy, text: policy.write("ads", "A-1", text=text),
    "examples": lambda policy, text: policy.write("ads", "A-1", title="A clause", examples=[text]),
    "instructions": lambda policy, text: policy.write_instructions("ads", text),
}


def add_gold(workspace, texts):
    workspace.imports.add("ads", [{"id": text, "text": text, "gold": "NG"} for text in texts])


def create_maximal_holdout(workspace, version="v1"):
    workspace.releases.create("ads", version, holdout=0.99)
    return workspace.items.ids("ads", only="holdout")


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_items_quoted_in_any_policy_version_are_not_held_out(workspace, team, write):
    unquoted_texts = ["Linen sheets, woven in Portugal from flax", "health", "ures a cold because", "表現"]
    add_gold(workspace, [*QUOTATIONS, *unquoted_texts])
    for quotation in [*QUOTATIONS.values(), "Nothing is quoted."]:
        write(workspace.policy, quotation)

    assert create_maximal_holdout(workspace) == unquoted_texts


@pytest.mark.parametrize("part", WRITERS)
def test_quoting_a_holdout_item_is_rejected(workspace, team, part):
    add_gold(workspace, QUOTATIONS)
    create_maximal_holdout(workspace)

    for quotation in QUOTATIONS.values():
        with pytest.raises(ConflictError) as error:
            WRITERS[part](workspace.policy, quotation)
        assert error.value.field == ("text" if part == "instructions" else part)

    assert workspace.policy.get("ads").version == 0


@pytest.mark.parametrize("markdown", ["Never 必ず痩せる.\n\n## A-1 Cures\n", "## A-1 Cures\n\nNever 必ず痩せる.\n"])
def test_policy_import_that_quotes_a_holdout_item_is_rejected(workspace, team, tmp_path, markdown):
    add_gold(workspace, QUOTATIONS)
    create_maximal_holdout(workspace)
    (tmp_path / "policy.md").write_text(markdown, encoding="utf-8")

    with pytest.raises(ConflictError):
        workspace.policy.import_file("ads", tmp_path / "policy.md")


def test_quoted_holdout_item_is_public_in_the_next_release(workspace, team):
    add_gold(workspace, QUOTATIONS)
    create_maximal_holdout(workspace)
    workspace.projects.change_settings("ads", descriptions=["Such as 必ず痩せる", ""])

    assert workspace.releases.create("ads", "v2").holdout == len(QUOTATIONS) - 1
    assert not workspace.items.get("ads", "必ず痩せる").holdout

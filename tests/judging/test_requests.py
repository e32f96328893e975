"""A prompt omits the policy examples that quote a gold item, which would reveal its label."""

import pytest

from goldset.domain.policy import Clause
from goldset.judging.requests import remove_quoting_examples

pytestmark = pytest.mark.sqlite

ITEM_TEXT = "This tea cures every known disease in a week"
QUOTING_EXAMPLE = f"NG: {ITEM_TEXT} (reason: it claims a cure)"
OTHER_EXAMPLE = "OK: Fresh bread every morning"


@pytest.mark.parametrize(
    ("item_text", "examples"),
    [
        (ITEM_TEXT, [ITEM_TEXT, QUOTING_EXAMPLE, f'"{ITEM_TEXT.upper()}" is NG, since it claims a cure.']),
        (
            "飲むだけでがんが治ります",
            ["NG：「飲むだけでがんが治ります」（効能の断定）", "飲むだけでがんが治ります → 違反"],
        ),
        ("Buy now", ["NG: Buy now. This pressures the reader."]),
    ],
)
def test_all_examples_that_quote_one_item_are_removed(item_text, examples):
    policy = [Clause("H-1", "Cures", "", [*examples, OTHER_EXAMPLE]), Clause("H-2", "Claims", "", examples[:1])]

    clauses = remove_quoting_examples(policy, iter([*(f"Item {index}" for index in range(2500)), None, item_text]))

    assert [clause.examples for clause in clauses] == [[OTHER_EXAMPLE], []]


def test_prompts_omit_example_with_a_reason(run, mock, workspace, team):
    workspace.policy.write("ads", "H-1", title="No cures", examples=[QUOTING_EXAMPLE, OTHER_EXAMPLE])
    workspace.imports.add("ads", [{"id": "a", "text": ITEM_TEXT, "gold": "NG"}])
    workspace.releases.create("ads", "1")
    workspace.imports.add("ads", [{"id": "b", "text": "An unlabelled ad"}])
    options = {"base_url": mock.url, "model": "m", "dry_run": True}

    previews = [
        run("ads@1", db=workspace, dry_run=True),
        workspace.judges.generate("ads", label=True, **options),
        workspace.judges.generate("ads", count=1, **options),
    ]

    assert [(OTHER_EXAMPLE in preview.prompt, ITEM_TEXT in preview.prompt) for preview in previews] == [
        (True, False)
    ] * 3


def test_prompt_omits_example_that_quotes_an_answer_of_a_pair(run, workspace):
    row = {"id": "a", "text": "Is it healthy?", "answer_a": ITEM_TEXT, "answer_b": "In moderation.", "gold": "B"}
    workspace.imports.create("pairs", [row], kind="pairwise")
    workspace.policy.write("pairs", "H-1", title="No cures", examples=[QUOTING_EXAMPLE, OTHER_EXAMPLE])
    workspace.releases.create("pairs", "1")

    prompt = run("pairs@1", db=workspace, dry_run=True).prompt

    assert (OTHER_EXAMPLE in prompt, ITEM_TEXT in prompt) == (True, False)

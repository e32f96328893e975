"""Agreement on each clause. The annotations are random, or model-labelled."""

import krippendorff
import numpy as np
import pandas as pd
import pytest

import goldset
from goldset.interrater.clauses import measure_clause_agreement

ROWS = [
    {"id": item_id, "text": f"Ad {item_id}", "annotator": annotator, "hate": hate, "violence": violence}
    for item_id, annotator, hate, violence in [
        ("1", "a", "1", "1"),
        ("1", "b", "1", "0"),
        ("2", "a", "0", "0"),
        ("2", "b", "0", ""),
        ("3", "a", "0", "1"),
        ("3", "b", "0", "1"),
    ]
]


def assert_expected_agreement(report):
    hate, violence = report.per_clause["hate"], report.per_clause["violence"]
    assert (hate.items, hate.citations, hate.metrics["observed"].value) == (3, 2, 1)
    assert (violence.items, violence.citations, violence.metrics["observed"].value) == (2, 3, 0.5)
    assert violence.metrics["positive_agreement"].value == pytest.approx(2 / 3)


@pytest.mark.parametrize("seed", range(10))
def test_clause_alpha_matches_krippendorff_library(seed):
    rng = np.random.default_rng(seed)
    is_annotated = rng.random((60, 4)) < 0.7
    states = rng.choice([0, 1, np.nan], (60, 4), p=[0.6, 0.25, 0.15])
    item, cited, unknown = (np.nonzero(is_annotated & mask)[0] for mask in (True, states == 1, np.isnan(states)))

    agreement = measure_clause_agreement(item, {"A": cited}, {"A": unknown})["A"]

    expected = krippendorff.alpha(np.where(is_annotated, states, np.nan).T, level_of_measurement="nominal")
    assert agreement.metrics["krippendorff_alpha"].value == pytest.approx(expected)
    assert agreement.items == ((is_annotated & ~np.isnan(states)).sum(axis=1) > 1).sum()


def test_file_agreement_omits_unknown_cells():
    assert_expected_agreement(goldset.agreement(pd.DataFrame(ROWS), clause_columns="hate,violence"))


def test_project_agreement_equals_file_agreement(workspace, visit):
    workspace.projects.create("ads")
    workspace.imports.add("ads", ROWS, clause_columns=["hate", "violence"])
    workspace.people.add("ads", "owner", "owner")

    assert_expected_agreement(workspace.agreement.measure("ads"))
    assert "violence 3 66.7%" in visit("owner").get("/projects/ads/agreement/").main.get_text(" ", strip=True)

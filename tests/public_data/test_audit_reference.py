"""Acceptance sampling, against reference values."""

import json

import pytest

from goldset.stats.acceptance import compute_defect_bound, compute_pass_probability, compute_sample_size

LARGE_POPULATION = 10_000_000  # stands in for a pool of unknown size


def test_acceptance_sampling_matches_reference_values(shared):
    expected = json.loads((shared / "statistics.json").read_text())["cases"]["silver_audit"]["expected"]

    assert compute_defect_bound(3, 153, 1000) == expected["max_wrong_in_pool"]
    assert [compute_sample_size(errors, LARGE_POPULATION, 0.05) for errors in range(6)] == expected[
        "n_for_0_to_5_errors"
    ]
    actual = {
        "p_binomial": compute_pass_probability(3, 153, LARGE_POPULATION, 0.05),
        "upper_bound": compute_defect_bound(3, 153, LARGE_POPULATION) / LARGE_POPULATION,
        "upper_bound_n152": compute_defect_bound(3, 152, LARGE_POPULATION) / LARGE_POPULATION,
        "pass_chance_at_1_percent": compute_pass_probability(3, 153, LARGE_POPULATION, 0.01),
        "pass_chance_at_2_percent": compute_pass_probability(3, 153, LARGE_POPULATION, 0.02),
    }
    assert actual == pytest.approx({name: expected[name] for name in actual}, abs=3e-6)

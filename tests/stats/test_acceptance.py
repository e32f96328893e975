"""Acceptance sampling, against scipy and simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from goldset.stats.acceptance import (
    compute_defect_bound,
    compute_hypergeometric_cdf,
    compute_max_error_count,
    compute_pass_probability,
    compute_sample_size,
)


@given(st.data(), st.integers(1, 3000))
def test_defect_bound_matches_scipy(data, population_size):
    size = data.draw(st.integers(1, population_size))
    errors = data.draw(st.integers(0, min(size, 20)))

    bound = compute_defect_bound(errors, size, population_size)

    assert compute_hypergeometric_cdf(errors, size, population_size, bound) == pytest.approx(
        hypergeom.cdf(errors, population_size, bound, size)
    )
    assert hypergeom.cdf(errors, population_size, bound, size) > 0.05
    assert bound == population_size or hypergeom.cdf(errors, population_size, bound + 1, size) < 0.05 + 1e-7


@given(st.integers(1, 5000), st.sampled_from([0.01, 0.05, 0.07, 0.1, 0.5]), st.integers(0, 5))
def test_sample_size_is_smallest_with_bound_under_limit(population_size, limit, allowed):
    size = compute_sample_size(allowed, population_size, limit)

    if size is None:
        assert round(allowed / population_size, 12) >= limit
    else:
        assert round(compute_defect_bound(allowed, size, population_size) / population_size, 12) < limit
        assert round(compute_defect_bound(allowed, size - 1, population_size) / population_size, 12) >= limit
        assert compute_max_error_count(size, population_size, limit) == allowed


@pytest.mark.parametrize(("pool", "allowed"), [(70, 0), (200, 1), (1000, 3), (100_000, 5)])
def test_batch_at_limit_passes_at_most_5_percent_of_audits(pool, allowed):
    size, defect_count, run_count = compute_sample_size(allowed, pool, 0.05), -(-pool // 20), 200_000

    pass_rate = (
        np.random.default_rng(1).hypergeometric(defect_count, pool - defect_count, size, run_count) <= allowed
    ).mean()

    assert pass_rate == pytest.approx(compute_pass_probability(allowed, size, pool, 0.05), abs=0.002)
    assert 0.04 < pass_rate <= 0.051

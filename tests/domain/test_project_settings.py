"""Validation of project settings."""

import pytest

from goldset.domain.project_settings import ProjectSettings
from goldset.errors import InvalidInputError
from tests.support.errors import assert_raises


@pytest.mark.parametrize(
    ("field", "value", "reported_value"),
    [
        ("check_rate", 0.6, "60%"),
        ("lease_minutes", 1441, "1441"),
        ("holdout_runs", -1, "-1"),
        ("target_size", -5, "-5"),
    ],
)
def test_apply_changes_rejects_value_out_of_range(field, value, reported_value):
    with assert_raises(InvalidInputError, field=field, values=[reported_value]):
        ProjectSettings().apply_changes({field: value})

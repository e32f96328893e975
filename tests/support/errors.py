"""Assertions on an error's type, field and offending values, which do not depend on its wording."""

from contextlib import contextmanager

import pytest


@contextmanager
def assert_raises(error_type, *, field=None, values=()):
    """Expect an `error_type` for `field`, whose message or problems include each of `values`."""
    with pytest.raises(error_type) as raised:
        yield raised
    assert raised.value.field == field
    assert [value for value in values if value not in str(raised.value)] == []

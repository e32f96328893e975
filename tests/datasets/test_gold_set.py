"""Column and row access on a `GoldSet`."""

import numpy as np
import pyarrow as pa
import pytest

from goldset.datasets.gold_set import WITHHELD, GoldSet
from goldset.domain.content import Content
from goldset.domain.enums import TaskKind
from goldset.domain.labels import LabelSet
from goldset.tabular.arrays import to_arrow, to_numpy, to_string_array
from goldset.tabular.blocks import BLOCK_ROWS, STRING_MAP_TYPE, Blocks, find_non_null_columns


@pytest.fixture
def gold():
    n = 10_000
    table = pa.table(
        {
            "id": [f"{row:05}" for row in range(n)],
            "text": [f"広告 {row}" for row in range(n)],
            "gold": ["NG", "OK", None, "OK"] * (n // 4),
            "shown": pa.array([{"site": str(row % 3)} for row in range(n)], STRING_MAP_TYPE),
        }
    )
    return GoldSet(
        "ads", TaskKind.REVIEW, LabelSet(("NG", "OK"), ("NG",)), build_in_memory_blocks(table), shown_names=("site",)
    )


def build_in_memory_blocks(table):
    starts = range(0, len(table), BLOCK_ROWS)

    def fetch_blocks(name, numbers):
        return (table[name].slice(starts[number], BLOCK_ROWS).combine_chunks() for number in numbers)

    return Blocks([min(BLOCK_ROWS, len(table) - start) for start in starts], find_non_null_columns(table), fetch_blocks)


def test_gold_codes_mark_missing_labels_as_withheld(gold):
    assert gold.gold[:4].tolist() == [0, 1, WITHHELD, 1]
    assert not gold.holdout.any()


def test_take_items_preserves_order_across_blocks(gold):
    taken = gold.take_items([9999, 0, 5000, 0], "text", "rationale")
    assert taken.to_pydict() == {"text": ["広告 9999", "広告 0", "広告 5000", "広告 0"], "rationale": [None] * 4}
    assert len(gold.take_items([])) == 0


def test_filter_items_keeps_columns_aligned(gold):
    subset = gold.filter_items(np.arange(len(gold)) >= 9998)
    assert subset.read_metadata_column("site").to_pylist() == ["2", "0"]
    assert list(subset.iter_contents())[1] == ("09999", Content("広告 9999", shown={"site": "0"}))


def test_filter_items_allows_empty_subset(gold):
    subset = gold.filter_items(np.zeros(len(gold), dtype=bool))
    assert (len(subset), len(subset.ids), len(subset.gold), len(subset.holdout)) == (0, 0, 0, 0)


def test_arrays_round_trip_through_arrow():
    for values in (np.array([True, False] * 9), np.arange(20)[::2], np.array([0.5])):
        assert to_arrow(values).to_pylist() == values.tolist()
        assert to_numpy(to_arrow(values).slice(1)).tolist() == values[1:].tolist()
    assert to_string_array(["", "髙"]).to_pylist() == ["", "髙"]

import pytest

from goldset.errors import InvalidInputError
from goldset.tabular.clause_columns import UNKNOWN, VIOLATED, read_clause_columns
from goldset.tabular.table import ErrorCollector, make_table_from_lists

TABLE = make_table_from_lists(
    "t.csv", {"id": list("abcd"), "H": ["1", "FALSE", "", "0.0"], "V": ["Yes", "?", "", "１"], "S": ["0", "2", "", ""]}
)


def test_read_clause_columns_gives_states_codes_and_verdicts():
    matrix = read_clause_columns(TABLE, ["h", "V"], errors := ErrorCollector("t.csv"))

    assert errors.count == 0
    assert matrix.list_codes(VIOLATED).to_pylist() == [["H", "V"], None, None, ["V"]]
    assert matrix.list_codes(UNKNOWN).to_pylist() == [None, ["V"], ["H", "V"], None]
    assert matrix.infer_verdicts().tolist() == [1, 0, -1, 1]


def test_read_clause_columns_reports_invalid_cell():
    read_clause_columns(TABLE, ["S"], errors := ErrorCollector("t.csv"))

    assert [line for line, _ in errors.messages] == [2]


@pytest.mark.parametrize("names", [["H", "h"], ["missing"]])
def test_read_clause_columns_rejects_repeated_or_unknown_column(names):
    with pytest.raises(InvalidInputError) as error:
        read_clause_columns(TABLE, names, ErrorCollector("t.csv"))

    assert error.value.field == "clause_columns"

"""The integrity check detects each kind of damage."""

import sqlite3
from contextlib import closing

import pytest

import goldset
from goldset.services.maintenance.integrity import check_integrity
from tests.support.seed_data import read_all_rows

ITEM_ID_SQL = "(SELECT id FROM items WHERE external_id = '007')"
QUEUED_ITEM_ID_SQL = "(SELECT min(item_id) FROM item_states WHERE open_slot_count > 0)"
STATE_PROBLEM = "state does not match its annotations and decision. Items: 1, such as '007'"
PROBLEMS_BY_STATEMENT = {
    f"UPDATE item_states SET gold = 1 - gold WHERE item_id = {ITEM_ID_SQL}": STATE_PROBLEM,
    f"UPDATE item_states SET state = 'open' WHERE item_id = {ITEM_ID_SQL}": STATE_PROBLEM,
    f"UPDATE item_states SET open_slot_count = 1 WHERE item_id = {ITEM_ID_SQL}": STATE_PROBLEM,
    f"UPDATE item_states SET is_started = false WHERE item_id = {ITEM_ID_SQL}": STATE_PROBLEM,
    f"UPDATE annotations SET confidence = 1 WHERE item_id = {ITEM_ID_SQL}": STATE_PROBLEM,
    f"DELETE FROM item_states WHERE item_id = {ITEM_ID_SQL}": "Only 26 of its 27 items",
    f"UPDATE items SET text = 'Other words' WHERE id = {ITEM_ID_SQL}": "search text does not match",
    f"UPDATE annotations SET label = 7 WHERE item_id = {ITEM_ID_SQL}": "a label that the project lacks",
    "UPDATE decisions SET label = -1 WHERE NOT current": "a label that the project lacks",
    f"UPDATE annotations SET current = true WHERE item_id = {ITEM_ID_SQL}": "more than one current revision",
    "UPDATE decisions SET current = true": "more than one current revision",
    f"DELETE FROM annotations WHERE item_id = {ITEM_ID_SQL}": "submitted annotation is missing",
    "UPDATE members SET annotation_count = 1 WHERE role = 'engineer'": "engineer is 1; the actual count is 0",
    "UPDATE item_states SET queue_position = 1 WHERE open_slot_count > 0": "invalid position",
    f"UPDATE item_states SET queue_position = 999999 WHERE item_id = {QUEUED_ITEM_ID_SQL}": "invalid position",
    "UPDATE members SET requeued_cursor = 999999": "can never be assigned",
    "UPDATE silver_batches SET size = 13": "Silver batch 1",
    "UPDATE images SET data = substr(data, 2)": "Images are damaged. Images: 3",
    "DELETE FROM images": "image is missing. Items: 2",
    "DELETE FROM release_blocks WHERE name = 'gold' AND release_id = 2": "ads@v1 is damaged",
    "UPDATE run_blocks SET data = substr(data, 9) WHERE run_id = 2": "Run 2 is damaged",
    "DELETE FROM stored_chunks": "uploads or downloads are incomplete",
    "UPDATE projects SET labels = '{'": "projects.labels cannot be read",
    "DROP INDEX ix_item_states_queue": "lacks ix_item_states_queue",
    "DROP TABLE opt_outs": "lacks opt_outs",
    "ALTER TABLE members DROP COLUMN max_annotations": "lacks members.max_annotations",
}


class RollbackError(Exception):
    pass


def test_check_passes_valid_database_without_changing_it(seeded_workspace):
    before, report = read_all_rows(seeded_workspace), seeded_workspace.upkeep.check()
    assert (report.problems, report.ok, report.items, report.images, report.releases) == ((), True, 27, 3, 3)
    assert report.annotations == seeded_workspace.projects.status("ads").annotations
    assert read_all_rows(seeded_workspace) == before


def test_check_reports_each_kind_of_damage(seeded_workspace):
    """Each statement is rolled back with the check's transaction, since a database for each would be slow."""
    missed = {}
    for statement, expected in PROBLEMS_BY_STATEMENT.items():
        with pytest.raises(RollbackError), seeded_workspace.database.write() as connection:  # noqa: PT012
            connection.exec_driver_sql(statement)
            report = check_integrity(connection, lambda *_: None)
            if report.ok or not any(expected in problem for problem in report.problems):
                missed[statement] = report.problems
            raise RollbackError
    assert missed == {}


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("DELETE FROM users WHERE name = 'first'", "members.user_id refers to rows that do not exist. Rows: 1."),
        ("UPDATE items SET text = CAST(x'ff' AS TEXT)", "Could not decode"),
        ("UPDATE sqlite_schema SET sql = replace(sql, '> 0', '= 0') WHERE name = 'ix_item_states_queue'", "index"),
    ],
)
def test_check_exits_1_on_external_damage(seeded_workspace, db, cli, statement, expected):
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript(f"PRAGMA writable_schema=ON; {statement}")
    report = cli("--db", db, "check", "--json", status=1)
    assert not report["ok"]
    assert expected in " ".join(report["problems"])


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:40_960] + b"\xff" * 8192 + data[49_152:], lambda data: data[: len(data) // 2], lambda _: b""],
    ids=["pages", "truncated", "emptied"],
)
def test_check_reports_corrupt_file_without_raising(seeded_db_path, tmp_path, corrupt):
    (db := tmp_path / "broken.db").write_bytes(corrupt(seeded_db_path.read_bytes()))
    assert not goldset.check(db).ok

"""A copy of the SQLite file without its WAL holds every write that is more than a few seconds old."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import goldset
from tests.support.annotation import add_items, annotate_all
from tests.support.serving import wait_until

pytestmark = pytest.mark.sqlite


def count_rows_in_file_copy(db, table_name):
    """Count a table's rows in a copy of the file alone.

    Another process makes the copy, because closing the file here would release this process's POSIX locks on it.
    """
    copy_path = f"{db}.copy"
    subprocess.run([shutil.which("cp"), db, copy_path], check=True)
    with closing(sqlite3.connect(f"file:{copy_path}?immutable=1", uri=True)) as connection:
        try:
            return connection.execute(f"SELECT count(*) FROM {table_name}").fetchone()[0]
        except sqlite3.DatabaseError:  # copied during a checkpoint
            return None


def run_writer(db, last_statement):
    script = f"import os, goldset; w = goldset.open({db!r}); w.projects.create('ads'); {last_statement}"
    subprocess.run([sys.executable, "-c", script], check=False)


def test_checkpoint_follows_writes_of_open_workspace(team, workspace, db):
    add_items(workspace, 20)
    annotate_all(team.first)
    wait_until(lambda: count_rows_in_file_copy(db, "annotations") == 20, 20)


def test_checkpoint_blocks_no_writer_and_resumes_after_reader_ends(team, workspace, db):
    add_items(workspace, 3)
    with workspace.database.read() as connection:
        connection.exec_driver_sql("SELECT count(*) FROM items").one()
        wait_until(lambda: count_rows_in_file_copy(db, "items") == 3, 20)
        assert len(annotate_all(team.first)) == 3
    wait_until(lambda: count_rows_in_file_copy(db, "annotations") == 3, 20)


@pytest.mark.parametrize("last_statement", ["w.close()", "pass"])
def test_checkpoint_runs_at_exit_while_another_process_has_database_open(workspace, db, last_statement):
    run_writer(db, last_statement)
    assert count_rows_in_file_copy(db, "projects") == 1


def test_server_checkpoints_for_killed_writer(db, start_server):
    assert start_server(db).url
    run_writer(db, "os.kill(os.getpid(), 9)")
    wait_until(lambda: count_rows_in_file_copy(db, "projects") == 1, 20)


def test_check_reports_time_of_latest_change(team, workspace, db):
    add_items(workspace, 1)
    before_annotation = goldset.check(db).last_changed_at
    annotate_all(team.first)
    assert goldset.check(db).last_changed_at > before_annotation

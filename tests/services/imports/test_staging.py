"""An import is atomic although it spans many transactions."""

import subprocess
import sys
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from goldset.db.tables.items import items, silver_batches
from goldset.errors import CancelledError, ConflictError, InvalidInputError
from goldset.services.imports import lease, staging
from tests.support.annotation import annotate_next, get_state_counts
from tests.support.errors import assert_raises

ROWS = [{"id": f"n{n}", "text": f"new {n}", "tags": "t", "annotator": "kai", "label": "OK"} for n in range(9)]

KILLED_IMPORT_SCRIPT = """
import os, sys, datetime, goldset
from goldset.services.imports import lease, staging
staging._MAX_BLOCK_ROWS, lease.LEASE_DURATION = 3, datetime.timedelta(seconds=0.5)
rows = [{"id": f"n{n}", "text": "lost", "gold": "NG", "annotator": "lost", "label": "NG"} for n in range(9)]
goldset.open(sys.argv[1]).imports.add("ads", rows, progress=lambda _, done, total: done > 3 and os.kill(os.getpid(), 9))
"""


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(staging, "_MAX_BLOCK_ROWS", 3)


def make_staging_hook(action):
    """Return a progress callback that calls `action` once, after some items have been staged."""
    pending = [action]
    return lambda stage, done, total: stage == "Storing the items" and done and pending and pending.pop()()


def count_rows(workspace, table=items):
    with workspace.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_staged_items_are_invisible_and_do_not_block_annotators(add, team, workspace):
    add("id,text\nold,old\n")
    observations = []

    def annotate_and_observe():
        observations.extend(
            [
                annotate_next(team.first),
                annotate_next(team.first),
                get_state_counts(workspace),
                workspace.imports.annotators("ads"),
            ]
        )
        observations.append(count_rows(workspace) > 1)

    add(ROWS, progress=make_staging_hook(annotate_and_observe))

    assert observations == ["old", None, (1, 0, 0, 0), [], True]
    assert (get_state_counts(workspace), annotate_next(team.first)[:3]) == ((10, 0, 0, 0), "new")


@pytest.mark.parametrize("options", [{}, {"silver": True, "annotator": ""}], ids=["votes", "silver"])
def test_cancelled_import_leaves_no_rows(add, workspace, options):
    def cancel_import():
        raise CancelledError("Cancelled.")

    with pytest.raises(CancelledError):
        add(ROWS, progress=make_staging_hook(cancel_import), **options)

    assert (count_rows(workspace), count_rows(workspace, silver_batches)) == (0, 0)
    assert add(ROWS).added == 9


def test_import_deletes_rows_of_killed_import(add, db, item, workspace):
    assert subprocess.run([sys.executable, "-c", KILLED_IMPORT_SCRIPT, db], check=False).returncode == -9
    assert (count_rows(workspace) > 0, get_state_counts(workspace), workspace.imports.annotators("ads")) == (
        True,
        (0, 0, 0, 0),
        [],
    )

    add(ROWS[:2])

    assert (count_rows(workspace), get_state_counts(workspace), item("n0").content.text) == (2, (2, 0, 0, 0), "new 0")
    assert [(annotator.name, annotator.votes) for annotator in workspace.imports.annotators("ads")] == [("kai", 2)]


def test_stalled_import_loses_lease_to_next_import(add, workspace, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_DURATION", timedelta(0))

    with assert_raises(ConflictError):
        add(ROWS, progress=make_staging_hook(lambda: add("id,text\nn0,other\n")))

    assert (count_rows(workspace), workspace.projects.status("ads").items) == (1, 1)


@pytest.mark.sqlite
def test_plan_is_rebuilt_after_concurrent_import(add):
    add("id,text\nold,old\n")
    pending = [lambda: add(ROWS[:4])]

    result = add(ROWS, progress=lambda stage, *_: stage.startswith("Comparing") and pending and pending.pop()())

    assert (result.added, result.unchanged, result.annotations) == (5, 4, 5)


@pytest.mark.sqlite
def test_concurrent_quorum_change_or_decision_aborts_import(add, workspace):
    add("id,text\nold,old\n")
    with assert_raises(ConflictError):
        add(ROWS, progress=make_staging_hook(lambda: workspace.projects.change_rules("ads", quorum=1)))
    assert count_rows(workspace) == 1

    with assert_raises(InvalidInputError, field="file", values=["column 'gold'"]):
        add(
            [*ROWS, {"id": "old", "text": "old", "gold": "NG"}],
            progress=make_staging_hook(lambda: workspace.items.decide("ads", "old", label="OK", rationale="Fine.")),
        )

    assert (count_rows(workspace), workspace.items.get("ads", "old").gold) == (1, "OK")

"""The `runs` namespace."""

from goldset.services.runs import holdout, reports, repository, scoring
from goldset.services.runs.items import list_run_items, list_suspects
from goldset.workspace.namespace import Namespace, with_database, with_read_transaction, with_write_transaction


class RunsNamespace(Namespace):
    """Models' predictions, scored against releases. The options are those of `goldset.score`.

    Wherever predictions are accepted, `run:12` refers to a stored run.
    """

    add = with_database(scoring.add_run)
    add_all = with_database(scoring.add_runs)
    score = with_database(scoring.score_predictions)
    compare = with_database(scoring.compare_predictions)

    get = with_read_transaction(repository.get_run)
    list = with_read_transaction(repository.list_runs)
    remove = with_write_transaction(repository.remove_run)
    report = with_database(reports.build_run_report)
    leaderboard = with_database(reports.get_leaderboard)
    compare_stored = with_database(reports.compare_stored_runs)
    drift = with_database(reports.compute_stored_drift)
    items = with_database(list_run_items)
    suspects = with_database(list_suspects)

    get_holdout_status = with_read_transaction(holdout.get_holdout_status)
    decide = with_write_transaction(holdout.decide_submission)
    publish = with_write_transaction(holdout.publish_run)
    evaluate_pending = with_database(scoring.evaluate_pending_submissions)

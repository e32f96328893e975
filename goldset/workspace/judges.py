"""The `judges` namespace."""

from goldset.services.llm_tasks import execution, repository
from goldset.workspace.namespace import Namespace, with_database, with_read_transaction, with_write_transaction


class JudgesNamespace(Namespace):
    """LLM endpoints, and the tasks that use them: judge runs, item generation and pre-labelling."""

    add_endpoint = with_write_transaction(repository.add_endpoint)
    remove_endpoint = with_write_transaction(repository.remove_endpoint)
    endpoints = with_read_transaction(repository.list_endpoints)
    choices = with_read_transaction(repository.list_endpoint_choices)
    task = with_read_transaction(repository.get_task)
    tasks = with_read_transaction(repository.list_tasks)
    generate = with_database(execution.generate_silver_batch)
    preview = with_database(execution.preview_task)
    begin = with_database(execution.start_task)
    work = with_database(execution.run_task)
    run_file = with_database(execution.iter_run_file)
    audit = with_database(execution.audit_release_verdicts)

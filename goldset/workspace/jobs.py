"""The `jobs` namespace."""

from goldset.jobs import dispatcher, files, queue, runner, submission
from goldset.services.access import require_operator
from goldset.workspace.namespace import Namespace, with_database, with_read_transaction, with_write_transaction


class JobsNamespace(Namespace):
    """Background jobs started from a page or the JSON API, and the files that they read and write."""

    begin = with_database(submission.submit_job)
    wait = with_database(submission.wait_for_job)
    get = with_read_transaction(queue.get_job)
    list = with_read_transaction(queue.list_jobs)
    cancel = with_write_transaction(queue.cancel_job)
    store = with_database(files.store_upload)
    store_output = with_database(files.store_output)
    file = with_read_transaction(files.get_file)
    read = with_database(files.read_file)
    stream = with_database(files.stream_file)
    discard = with_write_transaction(files.discard_file)

    def expect(self) -> None:
        """Start the server's worker process in advance of a job that a user is about to enqueue."""
        dispatcher.notify_dispatcher(self.database, should_prestart=True)

    def run_pending(self) -> None:
        """Run every waiting job in this thread."""
        runner.run_pending_jobs(self.database)

    def sweep(self) -> None:
        """Delete expired jobs and files."""
        require_operator(self.actor)
        dispatcher.delete_expired_data(self.database)

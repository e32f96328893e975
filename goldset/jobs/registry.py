"""The kinds of job, and the function that runs each.

The kinds and argument keys are stored with each job, and the API shows the kinds. They are data: renaming a module,
a function or a parameter must leave these strings as they are.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.jobs import handlers
from goldset.jobs.context import JobContext


@dataclass(frozen=True)
class JobHandler:
    """A handler function, and the keys under which its arguments are stored."""

    function: Callable[..., object]
    argument_keys: tuple[str, ...] = ()  # the stored key of each parameter after the job, in order

    def list_parameter_names(self) -> list[str]:
        """Return the names of the function's parameters, without the job and `**options`."""
        _, *parameters = inspect.signature(self.function, annotation_format=Format.STRING).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]

    def run_job(self, job: JobContext, arguments: Mapping[str, Any]) -> object:
        """Call the function. Keys outside `argument_keys` are public Python API keywords, and pass unchanged."""
        names_by_key = dict(zip(self.argument_keys, self.list_parameter_names(), strict=False))
        return self.function(job, **{names_by_key.get(key, key): value for key, value in arguments.items()})


JOB_HANDLERS = {
    "audits.promote": JobHandler(handlers.promote_batch, ("batch",)),
    "audits.review_all": JobHandler(handlers.review_batch, ("batch",)),
    "duplicates.find": JobHandler(handlers.find_duplicates),
    "imports.import_file": JobHandler(handlers.import_items, ("file", "images", "choices", "preview")),
    "imports.resolve_file": JobHandler(handlers.import_decisions, ("file", "choices", "preview")),
    "judges.audit_file": JobHandler(handlers.audit_verdicts, ("version", "file")),
    "judges.work": JobHandler(handlers.run_llm_task, ("task", "max_calls")),
    "plans.pick": JobHandler(handlers.import_candidates, ("file", "items_before")),
    "projects.change_rules": JobHandler(handlers.change_rules),
    "projects.preview_rules": JobHandler(handlers.preview_rules),
    "releases.compare": JobHandler(handlers.compare_releases, ("before", "after")),
    "releases.create": JobHandler(handlers.create_release, ("version",)),
    "releases.download": JobHandler(handlers.create_download, ("version", "format", "content", "with_holdout")),
    "remote_scoring.evaluate": JobHandler(
        handlers.score_predictions, ("version", "predictions", "compare", "baseline", "frozen")
    ),
    "runs.add_file": JobHandler(handlers.add_runs, ("version", "file", "options")),
    "scans.scan": JobHandler(handlers.scan_uploads, ("version", "files")),
}


def get_job_handler(kind: str) -> JobHandler:
    """Return the handler of `kind`, or raise `InvalidInputError`."""
    if kind not in JOB_HANDLERS:
        raise InvalidInputError(msg("Unknown job kind: {kind}.", kind=kind), field="kind")
    return JOB_HANDLERS[kind]

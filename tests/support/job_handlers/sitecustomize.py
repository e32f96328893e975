"""With this directory on PYTHONPATH, a worker process finds the handlers in `sample_jobs.py`."""

from sample_jobs import HANDLERS

from goldset.jobs.registry import JOB_HANDLERS

JOB_HANDLERS.update(HANDLERS)

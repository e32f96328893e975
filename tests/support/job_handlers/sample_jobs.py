"""Job handlers that a test controls through files in a directory."""

import os
import time
from pathlib import Path

from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.jobs.registry import JobHandler


def double_upload(job, file):
    upload = job.read_upload(file)
    output = job.save_output(f"二倍 {upload.name}", upload.data * 2)
    return {"file": output, "by": job.load_actor().name, "note": msg("Finished.")}


def raise_invalid_input(job):
    raise InvalidInputError(
        msg("This was cancelled."), field="file", problems=[msg("An upload can be at most {n} MB.", n=3)]
    )


def raise_key_error(job, text):
    raise KeyError(text)


def wait_for_signal_file(job, directory):
    """Record this attempt's process id, then report progress until a file named `go` exists."""
    with Path(directory, f"{job.id}.runs").open("a") as runs:
        runs.write(f"{os.getpid()}\n")
    while not Path(directory, "go").exists():
        job.report_progress(msg("Working"), 3, 10)
        time.sleep(0.02)
    return {"resumed": job.is_resumed}


HANDLERS = {
    "sample.double": JobHandler(double_upload),
    "sample.refuse": JobHandler(raise_invalid_input),
    "sample.crash": JobHandler(raise_key_error),
    "sample.hold": JobHandler(wait_for_signal_file),
}

"""With the arguments `N ARGS`, runs `goldset ARGS` and gets SIGKILL at the Nth step of its writes.

A step is a statement or a commit. If it lives, the last line of its output is the number of steps.
"""

import os
import signal
import sys

from sqlalchemy import Engine, event

from goldset.cli import main

step_count = 0


def count_write_step(connection, *_):
    global step_count
    if connection.info.get("writing"):
        step_count += 1
        if step_count == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    event.listen(Engine, "after_cursor_execute", count_write_step)
    event.listen(Engine, "commit", count_write_step)
    status = main(sys.argv[2:], standalone_mode=False)
    print(step_count)  # noqa: T201
    sys.exit(status)

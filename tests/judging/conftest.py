from tests.support.judge_fixtures import lines, mock, out, run, shorten_delays, write

__all__ = ["lines", "mock", "out", "run", "shorten_delays", "write"]

"""Runs the comparison, and prints a table for each size."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

from benchmarks import peers
from benchmarks.inputs import generate_texts
from benchmarks.peers.base import AnnotationTool
from benchmarks.peers.others import LabelStudio, Potato
from benchmarks.peers.own import Goldset

TOOLS = {"goldset": Goldset, "potato": Potato, "label-studio": LabelStudio}
WARM_UP_COUNT, SERIAL_COUNT, CONCURRENCY, COUNT_PER_ANNOTATOR = 5, 40, 8, 25
# Potato stores every item for each user who signs in, which is too slow above this size.
MAX_POTATO_CONCURRENT_ITEMS = 10_000


def time_call(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_tool(tool: AnnotationTool) -> dict[str, float]:
    concurrency = CONCURRENCY if len(tool.items) <= MAX_POTATO_CONCURRENT_ITEMS or not isinstance(tool, Potato) else 0
    with tempfile.TemporaryDirectory() as directory, chdir(directory), tool.run_server():
        tool.load_items()
        annotate = tool.add_annotator(0)
        times = [time_call(annotate) for _ in range(WARM_UP_COUNT + SERIAL_COUNT)][WARM_UP_COUNT:]
        tool.measurements["Save a label and get the next item, ms"] = statistics.median(times) * 1000
        if concurrency:
            annotators = [annotate, *map(tool.add_annotator, range(1, concurrency))]
            with ThreadPoolExecutor(concurrency) as pool:
                seconds = time_call(
                    lambda: list(
                        pool.map(lambda annotate: [annotate() for _ in range(COUNT_PER_ANNOTATOR)], annotators)
                    )
                )
            tool.measurements[f"Labels a second, {concurrency} annotators at once"] = (
                concurrency * COUNT_PER_ANNOTATOR / seconds
            )
        tool.record_memory("after labelling")
        tool.measurements["Labels sent and not stored"] = (
            WARM_UP_COUNT + SERIAL_COUNT + concurrency * COUNT_PER_ANNOTATOR - tool.count_stored_annotations()
        )
        tool.record_memory("at the end")
    return tool.measurements


def main() -> None:
    parser = argparse.ArgumentParser(description=peers.__doc__)
    parser.add_argument("programs", type=Path, help="holds the environments `label-studio` and `potato-annotation`")
    parser.add_argument("--items", type=int, nargs="+", default=[300, 10_000, 100_000])
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    options = parser.parse_args()
    for size in options.items:
        items = [{"id": f"item-{number}", "text": text} for number, text in enumerate(generate_texts(size))]
        results = [measure_tool(TOOLS[name](options.programs.absolute(), items)) for name in options.tools]
        print(f"\n| {size:,} items | " + " | ".join(options.tools) + " |\n|---|" + "---|" * len(results))
        for name in dict.fromkeys(name for measurements in results for name in measurements):
            cells = (f"{measurements[name]:.2f}" if name in measurements else "" for measurements in results)
            print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


main()

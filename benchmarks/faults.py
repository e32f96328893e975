"""Runs races, kills and outages against real servers. It fails if a write is lost, duplicated or partially applied."""

import argparse
import statistics
from collections.abc import Iterator

from hypothesis import HealthCheck

from tests.fault_injection import fault_scenarios
from tests.fault_injection.harness import AnnotatorLoadGenerator, ServerHarness, start_harness
from tests.fault_injection.state_machine import run_state_machine


def run_race(harness: ServerHarness, options: argparse.Namespace) -> Iterator[str]:
    load, _ = fault_scenarios.run_annotation_race(harness, options.annotators, options.items)
    yield f"{len(load.acknowledged):,} labels in {len(load.statuses):,} requests. Exact quorums, and no error"


def measure_throughput(harness: ServerHarness, options: argparse.Namespace) -> Iterator[str]:
    load, seconds = fault_scenarios.run_annotation_race(
        harness, options.annotators, options.items, project="speed", repeat_rate=0
    )
    percentiles = [percentile * 1000 for percentile in statistics.quantiles(load.latencies, n=100)]
    rate = len(load.latencies) / seconds
    yield f"{rate:,.0f} labels a second; median {percentiles[49]:,.0f} ms, 99% {percentiles[98]:,.0f} ms"


def run_kills(harness: ServerHarness, options: argparse.Namespace) -> Iterator[str]:
    kill_count = options.kills // 5
    with AnnotatorLoadGenerator(harness, "kills", annotator_count=6, item_count=2000, quorum=6, pause=0.5) as load:
        fault_scenarios.kill_while_labelling(harness, load, options.kills - 3 * kill_count)
        yield f"{options.kills - 3 * kill_count} while labelling"
        fault_scenarios.kill_while_releasing(harness, load, kill_count, item_count=500)
        yield f"{kill_count} while releasing"
        resumed_count = fault_scenarios.kill_during_jobs(harness, load, kill_count, item_count=300)
        yield f"{kill_count} during jobs, of which {resumed_count} were interrupted"
        leftover_count = fault_scenarios.kill_while_importing(harness, load, kill_count, item_count=11_000)
        yield f"{kill_count} while importing, of which {leftover_count} left hidden rows"
    load.verify_annotations(0)
    yield f"{len(load.acknowledged):,} labels were acknowledged, and all are stored"


def run_outages(harness: ServerHarness, options: argparse.Namespace) -> Iterator[str]:
    with AnnotatorLoadGenerator(harness, "outages", annotator_count=8, item_count=1000, quorum=8, pause=0.05) as load:
        yield f"Full disk: {min(fault_scenarios.simulate_full_disk(harness, load))}"
        for mode in ("fast", "immediate") if harness.cluster else ():
            yield f"Restart ({mode}): {min(fault_scenarios.restart_postgresql(harness, load, mode))}"


def check_rules(harness: ServerHarness, options: argparse.Namespace) -> Iterator[str]:
    run_state_machine(harness.workspace, options.examples, 60, suppress_health_check=list(HealthCheck))
    yield f"{options.examples} sequences of up to 60 steps matched the reference model"


SCENARIOS = {
    "speed": measure_throughput,
    "race": run_race,
    "kills": run_kills,
    "outages": run_outages,
    "rules": check_rules,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--on", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--annotators", type=int, default=50)
    parser.add_argument("--items", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=50, help="on each database")
    parser.add_argument("--examples", type=int, default=50, help="for the state machine")
    options = parser.parse_args()
    print("| Database | Scenario | Result |\n|---|---|---|")
    for backend in options.on:
        for name in options.only:
            with start_harness(backend) as harness:
                for line in SCENARIOS[name](harness, options):
                    print(f"| {backend} | {name} | {line} |", flush=True)


if __name__ == "__main__":
    main()

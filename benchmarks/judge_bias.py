"""Measures the judge audit's detection rate for a planted bias, and its false positive rate."""

import argparse
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from goldset.domain.labels import TIE
from goldset.stats.estimate import NO_ITEMS
from goldset.stats.judges import BiasFinding, adjust_p_values, measure_position_bias, measure_preference_bias

BIASES = ("position", "verbosity", "self-enhancement")


@dataclass(frozen=True)
class SimulatedJudge:
    """A judge that follows its bias on `bias_rate` of the pairs, and is wrong on `error_rate` of the others."""

    bias: str | None = None
    bias_rate: float = 0.2
    error_rate: float = 0.15
    gold_share: float = 0.5  # how often the gold picks the longer answer, and the judge's vendor
    has_noisy_gold: bool = False  # the gold errs as often as the judge, and apart from it


SCENARIOS = {
    "no bias": SimulatedJudge(),
    "no bias, lopsided set": SimulatedJudge(gold_share=0.7),
    "no bias, lopsided set, errors in the gold": SimulatedJudge(gold_share=0.7, has_noisy_gold=True),
    **{f"{name} bias": SimulatedJudge(name) for name in BIASES},
}


# The intervals take nearly all the time, and whether a bias is found rests on the tests alone.
@patch("goldset.stats.judges._estimate_excess_rate", lambda *_: NO_ITEMS)
def measure_detection_rates(judge: SimulatedJudge, *, pairs: int, runs: int) -> dict[str, float]:
    rng, detection_counts = np.random.default_rng(0), Counter[str]()
    for _ in range(runs):
        names = [
            name
            for name, bias in zip(BIASES, _simulate_audit(judge, pairs, rng), strict=True)
            if bias is BiasFinding.FOUND
        ]
        detection_counts.update([*names, "any"] if names else [])
    return {name: detection_counts[name] / runs for name in (*BIASES, "any")}


def _simulate_audit(judge: SimulatedJudge, pair_count: int, rng: np.random.Generator) -> list[BiasFinding]:
    def draw_mask(share: float) -> np.ndarray:
        return rng.random(pair_count) < share

    gold = rng.integers(0, 2, pair_count)
    longer, own = (gold ^ ~draw_mask(judge.gold_share) for _ in range(2))
    if judge.has_noisy_gold:
        gold, perceived = gold ^ draw_mask(judge.error_rate), gold ^ draw_mask(judge.error_rate)
    else:
        perceived = gold ^ draw_mask(judge.error_rate)
    is_biased = draw_mask(judge.bias_rate) if judge.bias else np.zeros(pair_count, bool)
    original, swapped = (
        np.where(
            is_biased,
            {"verbosity": longer, "self-enhancement": own}.get(judge.bias or "", first),
            perceived ^ draw_mask(0.03),
        )
        for first in (0, 1)
    )
    verdict = np.where(original == swapped, original, TIE)
    biases = [
        measure_position_bias(original, swapped),
        *(measure_preference_bias(gold, verdict, preferred, no_pairs_reason="") for preferred in (longer, own)),
    ]
    return [bias.finding for bias in adjust_p_values(biases)[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[100, 300])
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    print(f"{'judge':44}{'pairs':>6}" + "".join(f"{name:>18}" for name in (*BIASES, "any")))
    for name, judge in SCENARIOS.items():
        for pairs in options.pairs:
            rates = measure_detection_rates(judge, pairs=pairs, runs=options.runs)
            print(f"{name:44}{pairs:6}" + "".join(f"{rate:18.1%}" for rate in rates.values()), flush=True)


if __name__ == "__main__":
    main()

"""Reference and invariance tests that apply to every metric in `METRICS`."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import krippendorff
import numpy as np
import pytest
import pytrec_eval
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.inter_rater import fleiss_kappa

from goldset.stats import classification as cm
from goldset.stats.agreement import LabelCounts, VotePatterns
from goldset.stats.comparison import PairedConfusion
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import Estimate, Undefined
from goldset.stats.means import (
    estimate_mean,
    estimate_mean_difference,
    estimate_median,
    estimate_positive_mean,
    estimate_true_rate,
)
from goldset.stats.ratings import estimate_rating_metrics
from goldset.stats.retrieval import evaluate_rankings
from goldset.stats.scores import RankedScores, estimate_auc_difference, estimate_brier_score

LABEL_COUNT = 4


@dataclass(frozen=True)
class Dataset:
    """Three columns of labels and one of scores, from which each metric takes its inputs."""

    gold: np.ndarray
    a: np.ndarray
    b: np.ndarray
    score: np.ndarray
    query: np.ndarray
    id: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def from_seed(cls, seed, n=120, grouped=False, size=LABEL_COUNT):
        rng = np.random.default_rng(seed)
        gold = rng.integers(size, size=n)
        a, b = (np.where(rng.random(n) < accuracy, gold, rng.integers(size, size=n)) for accuracy in (0.6, 0.7))
        score = np.round(0.3 * (gold % 2) + 0.7 * rng.random(n), 1)
        groups = rng.integers(-1, 25, size=n) if grouped else None
        return cls(gold, a, b, score, rng.integers(6, size=n), np.arange(n), groups)

    def take_rows(self, rows):
        columns = (getattr(self, name) for name in self.__dataclass_fields__)
        return Dataset(*(None if column is None else column[rows] for column in columns))

    @cached_property
    def votes(self):
        """A row for each annotator, with some of the third's votes missing."""
        return np.array([self.gold, self.a, np.where(self.id % 3, self.b, np.nan)])

    @cached_property
    def flags(self):
        return self.gold % 2, self.a % 2

    @cached_property
    def ranking(self):
        judgements, run = {}, {}
        for query, item_id, grade, score in zip(self.query, self.id, self.gold, self.score, strict=True):
            if item_id % 7:
                judgements.setdefault(f"q{query}", {})[f"d{item_id}"] = int(grade)
            if item_id % 5:
                run.setdefault(f"q{query}", {})[f"d{item_id}"] = float(score)
        return judgements, run


@dataclass(frozen=True)
class MetricCase:
    estimate: Callable
    reference: Callable
    is_nominal: bool = False  # the labels' names and order play no part


def make_binary_case(metric, reference, **options):
    return MetricCase(
        lambda d: ConfusionMatrix.from_labels(*d.flags, groups=d.groups).estimate_metric(metric),
        lambda d: reference(*d.flags, **options),
    )


def make_multiclass_case(metric, reference, is_nominal=True, **options):
    return MetricCase(
        lambda d: ConfusionMatrix.from_labels(d.gold, d.a, LABEL_COUNT, d.groups).estimate_metric(metric),
        lambda d: reference(d.gold, d.a, **options),
        is_nominal,
    )


def make_rating_case(name, reference):
    return MetricCase(
        lambda d: estimate_rating_metrics(d.gold, d.a, range(LABEL_COUNT), d.groups)[name],
        lambda d: reference(d.gold, d.a),
    )


def make_ranking_case(name, trec_name):
    def compute_reference(d):
        judgements, run = d.ranking
        # trec_eval scores a query with no relevant document as 0, and goldset leaves it out.
        judgements = {query: grades for query, grades in judgements.items() if any(grades.values())}
        results = pytrec_eval.RelevanceEvaluator(judgements, {trec_name}).evaluate(run)
        return np.mean([result[trec_name] for result in results.values()])

    return MetricCase(lambda d: evaluate_rankings(*d.ranking, [5]).metrics[name], compute_reference)


def make_label_counts(votes):
    annotator, item = np.nonzero(~np.isnan(votes))
    return LabelCounts.from_patterns(VotePatterns.from_votes(item, annotator, votes[annotator, item]), LABEL_COUNT)


def make_alpha_case(level):
    reference = partial(krippendorff.alpha, level_of_measurement=level)
    return MetricCase(
        lambda d: make_label_counts(d.votes).estimate_krippendorff_alpha(level),
        lambda d: reference(d.votes),
        level == "nominal",
    )


def compute_ac1(d):
    shares = np.bincount(np.append(d.gold, d.a)) / (2 * len(d.gold))
    chance = (shares * (1 - shares)).sum() / (LABEL_COUNT - 1)
    return (np.mean(d.gold == d.a) - chance) / (1 - chance)


def compute_production_precision(gold, flagged):
    return sk.precision_score(gold, flagged, sample_weight=np.where(gold, 0.02 / gold.sum(), 0.98 / (1 - gold).sum()))


MULTICLASS_METRICS = cm.make_multiclass_metrics("abcd")
PER_LABEL_REFERENCES = {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score}
OVERALL_REFERENCES = {
    "mcc": sk.matthews_corrcoef,
    "kappa": sk.cohen_kappa_score,
    "accuracy": sk.accuracy_score,
    "balanced_accuracy": sk.balanced_accuracy_score,
}
METRICS = {
    **{
        name: make_binary_case(cm.BINARY_METRICS[name], reference)
        for name, reference in (PER_LABEL_REFERENCES | OVERALL_REFERENCES).items()
    },
    "f2": make_binary_case(cm.BINARY_METRICS["f2"], sk.fbeta_score, beta=2),
    "f0.5": make_binary_case(cm.BINARY_METRICS["f0.5"], sk.fbeta_score, beta=0.5),
    "specificity": make_binary_case(cm.BINARY_METRICS["specificity"], sk.recall_score, pos_label=0),
    "npv": make_binary_case(cm.BINARY_METRICS["npv"], sk.precision_score, pos_label=0),
    "fnr": make_binary_case(cm.BINARY_METRICS["fnr"], lambda *flags: 1 - sk.recall_score(*flags)),
    "fpr": make_binary_case(cm.BINARY_METRICS["fpr"], lambda *flags: 1 - sk.recall_score(*flags, pos_label=0)),
    "flag_rate": make_binary_case(cm.make_flag_rate(), lambda _, flagged: flagged.mean()),
    "cost": make_binary_case(
        cm.make_expected_cost(10, 1), lambda gold, flagged: np.mean(10 * (gold > flagged) + (gold < flagged))
    ),
    "live precision": make_binary_case(cm.make_production_metrics(0.02)["precision"], compute_production_precision),
    **{
        f"{name} of several": make_multiclass_case(MULTICLASS_METRICS[name], reference)
        for name, reference in OVERALL_REFERENCES.items()
    },
    **{
        f"{average}_{name}": make_multiclass_case(MULTICLASS_METRICS[f"{average}_{name}"], reference, average=average)
        for average in ("macro", "micro", "weighted")
        for name, reference in PER_LABEL_REFERENCES.items()
    },
    **{
        f"{name} of one label": make_multiclass_case(
            cm.make_one_vs_rest_metrics(2)[name], reference, False, labels=[2], average="macro"
        )
        for name, reference in PER_LABEL_REFERENCES.items()
    },
    "linear kappa": make_multiclass_case(cm.make_weighted_kappa(1), sk.cohen_kappa_score, False, weights="linear"),
    "roc_auc": MetricCase(
        lambda d: RankedScores(d.flags[0], d.score, d.groups).estimate_roc_auc(),
        lambda d: sk.roc_auc_score(d.flags[0], d.score),
    ),
    "average_precision": MetricCase(
        lambda d: RankedScores(d.flags[0], d.score, d.groups).estimate_average_precision(),
        lambda d: sk.average_precision_score(d.flags[0], d.score),
    ),
    "brier": MetricCase(
        lambda d: estimate_brier_score(d.flags[0], d.score, d.groups),
        lambda d: sk.brier_score_loss(d.flags[0], d.score),
    ),
    "auc difference": MetricCase(
        lambda d: estimate_auc_difference(d.flags[0], d.b % 2, d.score, d.groups),
        lambda d: sk.roc_auc_score(d.flags[0], d.score) - sk.roc_auc_score(d.flags[0], d.b % 2),
    ),
    "mcc difference": MetricCase(
        lambda d: PairedConfusion(d.gold, d.a, d.b, LABEL_COUNT, d.groups).estimate_difference(cm.MCC),
        lambda d: sk.matthews_corrcoef(d.gold, d.b) - sk.matthews_corrcoef(d.gold, d.a),
        True,
    ),
    "f1 difference": MetricCase(
        lambda d: PairedConfusion(*d.flags, d.b % 2, groups=d.groups).estimate_difference(cm.make_f_beta(1)),
        lambda d: sk.f1_score(d.flags[0], d.b % 2) - sk.f1_score(*d.flags),
    ),
    "mae": make_rating_case("mae", sk.mean_absolute_error),
    "mse": make_rating_case("mse", sk.mean_squared_error),
    "rmse": make_rating_case("rmse", sk.root_mean_squared_error),
    "r2": make_rating_case("r2", sk.r2_score),
    "pearson": make_rating_case("pearson", lambda *sides: stats.pearsonr(*sides).statistic),
    "spearman": make_rating_case("spearman", lambda *sides: stats.spearmanr(*sides).statistic),
    "kendall": make_rating_case("kendall", lambda *sides: stats.kendalltau(*sides).statistic),
    "quadratic_kappa": make_rating_case("quadratic_kappa", partial(sk.cohen_kappa_score, weights="quadratic")),
    "set precision": make_ranking_case("precision", "set_P"),
    "set recall": make_ranking_case("recall", "set_recall"),
    "set f1": make_ranking_case("f1", "set_F"),
    "map": make_ranking_case("map", "map"),
    "mrr": make_ranking_case("mrr", "recip_rank"),
    "ndcg": make_ranking_case("ndcg", "ndcg"),
    "p@5": make_ranking_case("p@5", "P_5"),
    "r@5": make_ranking_case("r@5", "recall_5"),
    "ndcg@5": make_ranking_case("ndcg@5", "ndcg_cut_5"),
    **{f"{level} alpha": make_alpha_case(level) for level in ("nominal", "ordinal", "interval")},
    "fleiss": MetricCase(
        lambda d: make_label_counts(np.array([d.gold, d.a, d.b], float)).estimate_fleiss_kappa(),
        lambda d: fleiss_kappa(np.eye(LABEL_COUNT)[[d.gold, d.a, d.b]].sum(axis=0)),
        True,
    ),
    "observed": MetricCase(
        lambda d: make_label_counts(d.votes[:2]).estimate_observed_agreement(),
        lambda d: sk.accuracy_score(d.gold, d.a),
        True,
    ),
    "ac1": MetricCase(lambda d: make_label_counts(d.votes[:2]).estimate_gwet_ac1(), compute_ac1, True),
    "specific": MetricCase(
        lambda d: make_label_counts(d.votes[:2]).estimate_specific_agreement(1),
        lambda d: sk.f1_score(d.gold == 1, d.a == 1),
    ),
    "share": MetricCase(lambda d: estimate_true_rate(d.gold == d.a, d.groups), lambda d: np.mean(d.gold == d.a), True),
    "mean": MetricCase(lambda d: estimate_mean(d.score, d.groups), lambda d: d.score.mean()),
    "positive mean": MetricCase(lambda d: estimate_positive_mean(d.score, d.groups), lambda d: d.score.mean()),
    "mean difference": MetricCase(
        lambda d: estimate_mean_difference(d.a, d.score, d.groups), lambda d: np.mean(d.score - d.a)
    ),
    "median": MetricCase(lambda d: estimate_median(d.score), lambda d: np.median(d.score)),
}

parametrize_metrics = pytest.mark.parametrize("row", METRICS.values(), ids=METRICS)


def test_metric_table_lists_every_named_metric():
    named = {*cm.BINARY_METRICS, *MULTICLASS_METRICS, *estimate_rating_metrics([], [])}
    assert named - METRICS.keys() == set()


@parametrize_metrics
def test_metric_value_matches_reference_library(row):
    for data in (Dataset.from_seed(0), Dataset.from_seed(1, n=60), Dataset.from_seed(2, grouped=True)):
        estimate = row.estimate(data)

        assert estimate.value == pytest.approx(row.reference(data), abs=1e-9)
        assert estimate.low is None or estimate.low <= estimate.value <= estimate.high


@parametrize_metrics
@pytest.mark.parametrize("grouped", [False, True])
def test_metric_is_invariant_to_row_order_and_group_names(row, grouped):
    data = Dataset.from_seed(3, grouped=grouped)
    shuffled = data.take_rows(np.random.default_rng(0).permutation(len(data.id)))
    if grouped:
        shuffled = replace(shuffled, groups=np.where(shuffled.groups < 0, -1, 100 - shuffled.groups))

    assert row.estimate(shuffled) == row.estimate(data)


@pytest.mark.parametrize("name", [name for name, row in METRICS.items() if row.is_nominal])
def test_nominal_metric_is_invariant_to_label_permutation(name):
    data, names = Dataset.from_seed(4), np.array([2, 0, 3, 1])
    renamed = replace(data, gold=names[data.gold], a=names[data.a], b=names[data.b])

    before, after = METRICS[name].estimate(data), METRICS[name].estimate(renamed)

    assert after.value == pytest.approx(before.value)
    assert (after.low, after.high) == pytest.approx((before.low, before.high), abs=0.02)


@parametrize_metrics
def test_metric_on_tiny_or_constant_set_has_interval_or_reason(row):
    for seed, (n, size) in enumerate([(1, 4), (2, 2), (2, 4), (3, 2), (5, 1), (6, 4), (9, 2)]):
        data = Dataset.from_seed(seed, n, size=size)
        statistic = row.estimate(replace(data, groups=data.id // 2) if seed % 2 else data)

        json.dumps(statistic.to_dict(), allow_nan=False)
        if isinstance(statistic, Estimate) and statistic.low is not None:
            assert statistic.low <= statistic.value <= statistic.high
        else:
            assert statistic.reason


@parametrize_metrics
def test_metric_is_undefined_on_empty_set(row):
    assert isinstance(row.estimate(Dataset.from_seed(0, n=0)), Undefined)

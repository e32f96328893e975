"""Audit a judge's saved verdicts against gold labels, and derive a trust level and recommendations.

Each conclusion uses the conservative end of a confidence interval.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.gold_set import WITHHELD, GoldSet
from goldset.domain.enums import TaskKind
from goldset.domain.labels import ANSWER_A, ANSWER_B, TIE
from goldset.domain.metrics import MeasurementLevel
from goldset.domain.task_types import get_task_type
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg, param
from goldset.judging import pairwise_audit
from goldset.judging.report import (
    AnnotatorBaseline,
    AuditFindings,
    GoldAgreement,
    JudgeAudit,
    LanguageAccuracy,
    TrustLevel,
)
from goldset.judging.verdict_files import MISSING, AlignedVerdicts, aggregate_repeats
from goldset.stats import classification
from goldset.stats.agreement import LabelCounts
from goldset.stats.comparison import run_mcnemar_test
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import Undefined
from goldset.stats.intervals import SIGNIFICANCE_LEVEL
from goldset.stats.judges import (
    Bias,
    BiasFinding,
    Codes,
    Consistency,
    adjust_p_values,
    count_votes,
    measure_consistency,
)
from goldset.stats.means import estimate_true_rate
from goldset.tabular.arrays import combine_chunks, to_numpy, to_string_array

# The lower bound of Landis and Koch's "substantial" agreement.
MIN_USABLE_KAPPA = 0.6
DEFAULT_TARGET_KAPPA = 0.8
MAX_LANGUAGES = 200


def build_audit_report(findings: AuditFindings) -> JudgeAudit:
    """Return `findings` with the trust level, conclusions and recommended changes that follow from them."""
    defects = list(_iter_defects(findings))
    trust = _determine_trust_level(findings, has_defects=bool(defects))
    statement = (
        _format_headline(trust, findings),
        *(description for description, _ in defects),
        *_iter_warnings(findings),
    )
    changes = (*(remedy for _, remedy in defects), *_iter_recommendations(findings, trust))
    return JudgeAudit(**vars(findings), trust=trust, statement=statement, changes=changes)


def _determine_trust_level(findings: AuditFindings, *, has_defects: bool) -> TrustLevel:
    kappa = findings.agreement.kappa
    if kappa.low is None or kappa.high is None:
        return TrustLevel.UNKNOWN
    if kappa.low >= findings.target and not has_defects:
        return TrustLevel.HIGH
    usable_kappa = min(MIN_USABLE_KAPPA, findings.target)
    return (
        TrustLevel.AGGREGATE
        if kappa.low >= usable_kappa
        else TrustLevel.LOW
        if kappa.high < usable_kappa
        else TrustLevel.UNKNOWN
    )


def _format_headline(trust: TrustLevel, findings: AuditFindings) -> str:
    if trust is TrustLevel.HIGH:
        return msg("This judge can stand in for an annotator on items like these. People should still make the gold.")
    if trust is TrustLevel.AGGREGATE and BiasFinding.FOUND in (
        findings.verbosity.finding,
        findings.self_enhancement.finding,
    ):
        return msg("This judge can pre-label items for people to check. It is biased, so do not rank models with it.")
    if trust is TrustLevel.AGGREGATE:
        return msg("This judge can be trusted for overall figures and for pre-labelling, but not for single decisions.")
    if trust is TrustLevel.LOW:
        return msg("Do not rely on this judge: it agrees too little with the gold.")
    return msg("Do not rely on this judge yet: these items do not show that it agrees well enough with the gold.")


def _iter_defects(findings: AuditFindings) -> Iterator[tuple[str, str]]:
    """Yield (description, remedy) for each bias or inconsistency that was detected."""
    if findings.position.finding is BiasFinding.FOUND:
        position_texts = msg("It favours the answer shown first."), msg("It favours the answer shown second.")
        yield (
            _choose_direction_text(findings.position, *position_texts),
            msg("Always judge both orders, and count a split as a tie."),
        )
    if findings.verbosity.finding is BiasFinding.FOUND:
        length_texts = msg("It favours the longer answer."), msg("It favours the shorter answer.")
        remedy = msg("Say in the rubric that length is not quality, or compare answers of like length.")
        yield _choose_direction_text(findings.verbosity, *length_texts), remedy
    if findings.self_enhancement.finding is BiasFinding.FOUND:
        vendor_texts = msg("It favours its own vendor's models."), msg("It marks down its own vendor's models.")
        yield (
            _choose_direction_text(findings.self_enhancement, *vendor_texts),
            msg("Use a judge from a vendor whose models are not compared."),
        )
    if _is_below_target(findings.stability, findings.target):
        yield msg("Its verdict changes when it is asked again."), msg("Set the temperature to 0, or use more repeats.")
    if _is_below_target(findings.translations, findings.target):
        remedy = msg("Audit and use it in one language at a time.")
        yield msg("Its verdict changes when an item is translated."), remedy
    for language in findings.languages:
        if language.adjusted_p is not None and language.adjusted_p < SIGNIFICANCE_LEVEL:
            worse, better = language.language, findings.base_language
            if language.only_this_right > language.only_base_right:
                worse, better = better or "", worse
            description = msg("It is right less often in {worse} than in {better}.", worse=worse, better=better)
            yield (
                description,
                msg("Have people check its verdicts in {worse}, or try another model there.", worse=worse),
            )


def _iter_warnings(findings: AuditFindings) -> Iterator[str]:
    judge_kappa, annotator_kappa, recall = (
        findings.agreement.kappa,
        findings.annotators.kappa,
        findings.agreement.recall,
    )
    if recall is not None and recall.value is not None and recall.value < 1:
        yield msg("It missed {share:.1%} of the violations.", share=1 - recall.value)
    if judge_kappa.high is not None and annotator_kappa.low is not None and judge_kappa.high < annotator_kappa.low:
        yield msg("It agrees with the gold less than the annotators agree with each other.")
    if findings.kind is TaskKind.PAIRWISE:
        names = msg("position"), msg("verbosity"), msg("self-enhancement")
        for name, bias in zip(names, (findings.position, findings.verbosity, findings.self_enhancement), strict=True):
            if bias.finding is BiasFinding.INCONCLUSIVE:
                yield msg("This audit cannot rule out {name} bias.", name=name)


def _iter_recommendations(findings: AuditFindings, trust: TrustLevel) -> Iterator[str]:
    kappa = findings.agreement.kappa
    if kappa.value is not None and kappa.value < findings.target:
        yield msg("Read its reasoning where it was wrong, then make the rubric clearer or try a stronger model.")
    if trust is TrustLevel.UNKNOWN or (kappa.low is not None and kappa.low < findings.target <= (kappa.value or 0)):
        yield msg("Audit it on more gold items, with every label well represented.")
    if unanswered_count := findings.missing + findings.unparsed:
        yield nmsg(
            "{n:,} item has no usable verdict and counts as wrong. Look for refusals and cut-off replies.",
            "{n:,} items have no usable verdict and count as wrong. Look for refusals and cut-off replies.",
            unanswered_count,
        )
    if findings.kind is TaskKind.PAIRWISE and findings.orders is None:
        yield msg("Judge each pair in both orders, to measure position bias.")
    if any(map(_is_imbalanced, (findings.verbosity, findings.self_enhancement))):
        yield msg(
            "Add pairs until the longer answer, and the judge's own vendor, each win about half the time: "
            "a lopsided set hides bias."
        )
    if findings.stability.unanimous.value is None:
        yield msg("Ask about each item three times, to measure stability.")


def _choose_direction_text(bias: Bias, towards_text: str, away_text: str) -> str:
    return towards_text if bias.towards > bias.away else away_text


def _is_below_target(result: Consistency, target: float) -> bool:
    return result.fleiss_kappa.value is not None and result.fleiss_kappa.value < target


def _is_imbalanced(bias: Bias) -> bool:
    """Return True if the gold labels are too one-sided for an undetected bias to be ruled out."""
    return bias.finding is not BiasFinding.FOUND and bias.gold_share is not None and abs(bias.gold_share - 0.5) > 0.15


def select_labeled_items(gold: GoldSet, *, include_holdout: bool = True) -> GoldSet:
    """Return the items whose gold label is not withheld, without the holdout unless `include_holdout` is True."""
    is_selected = (gold.gold != WITHHELD) & (include_holdout | ~gold.holdout)
    if not is_selected.any():
        raise InvalidInputError(msg("{name} has no gold labels to audit against.", name=gold.name))
    return gold if is_selected.all() else gold.filter_items(is_selected)


def audit_verdicts(
    gold: GoldSet,
    verdicts: AlignedVerdicts,
    *,
    target: float = DEFAULT_TARGET_KAPPA,
    base_language: str | None = None,
    swapped_names: str | None = None,
) -> JudgeAudit:
    """Measure a judge's agreement with `gold`, its biases and its consistency.

    `target` is the kappa that counts as sufficient. Other languages are compared with `base_language`, by default the
    most frequent. `swapped_names` says whether a swapped verdict names an `answer` or a `position`.
    """
    if not 0 < target <= 1:
        raise InvalidInputError(
            msg(
                "{target} must be greater than 0 and at most 1; got {value}.", target=param("target"), value=str(target)
            ),
            field="target",
        )
    is_pairwise = gold.kind is TaskKind.PAIRWISE
    label_count = 3 if is_pairwise else len(gold.labels.names)
    verdicts = pairwise_audit.normalize_swapped_verdicts(gold, verdicts, swapped_names)
    repeat_codes = _combine_orders(verdicts)
    verdict_codes = _aggregate_repeat_codes(repeat_codes, gold.kind)
    _require_usable_verdicts(gold, verdicts, verdict_codes)
    reference_language, languages = _compare_languages(gold, verdict_codes, base_language)
    p_values = [language.p_value for language in languages if language.p_value is not None]
    biases, adjusted_p_values = adjust_p_values(
        pairwise_audit.measure_biases(gold, verdicts, verdict_codes, _encode_translation_keys(gold)), p_values
    )
    item_indices = np.repeat(np.arange(len(gold)), repeat_codes.shape[1])
    findings = AuditFindings(
        gold=gold.name,
        hash=gold.hash,
        judge=verdicts.judge,
        kind=gold.kind,
        target=target,
        items=len(gold),
        missing=int((verdicts.row_indices == MISSING).sum()),
        unparsed=int(((verdicts.row_indices != MISSING) & (verdict_codes == MISSING)).sum()),
        ties=int((verdict_codes == TIE).sum()) if is_pairwise else 0,
        agreement=_compute_gold_agreement(gold, verdict_codes, label_count),
        annotators=_compute_annotator_agreement(gold),
        orders=pairwise_audit.count_swap_outcomes(gold, verdicts),
        position=biases[0],
        verbosity=biases[1],
        self_enhancement=biases[2],
        stability=measure_consistency(
            count_votes(item_indices, repeat_codes.ravel(), label_count),
            target,
            empty_reason=msg("No item was judged more than once."),
        ),
        translations=measure_consistency(
            count_votes(_encode_translation_keys(gold), verdict_codes, label_count),
            target,
            empty_reason=msg("No item was judged in two languages. Translations share a translation key."),
        ),
        base_language=reference_language,
        languages=tuple(
            language if language.p_value is None else replace(language, adjusted_p=adjusted_p_values.pop(0))
            for language in languages
        ),
        notes=(*pairwise_audit.build_pairwise_notes(gold, verdicts), *_build_notes(gold)),
    )
    return build_audit_report(findings)


def _combine_orders(verdicts: AlignedVerdicts) -> Codes:
    """Return an item-by-repeat matrix of verdicts. A pair whose two orders disagree is a tie."""
    original, swapped = verdicts.original, verdicts.swapped
    if swapped is None:
        return original
    # Another tool may have swapped only a sample. In a run, a pair with one failed call has no prediction.
    single_order_codes = MISSING if verdicts.is_goldset_run else np.maximum(original, swapped)
    combined = np.where(original == swapped, original, TIE)
    return np.where((original == MISSING) | (swapped == MISSING), single_order_codes, combined).astype(np.int32)


def _aggregate_repeat_codes(repeat_codes: Codes, kind: TaskKind) -> Codes:
    """Return one verdict code for each row of `repeat_codes`."""
    if repeat_codes.shape[1] == 1:
        return repeat_codes[:, 0]
    patterns, pattern_indices = np.unique(repeat_codes, axis=0, return_inverse=True)
    answered_patterns = ([code for code in pattern if code != MISSING] for pattern in patterns.tolist())
    codes = [
        aggregate_repeats(
            answered_codes, is_ordered=get_task_type(kind).is_ordered, is_pairwise=kind is TaskKind.PAIRWISE
        )
        if answered_codes
        else MISSING
        for answered_codes in answered_patterns
    ]
    return np.array(codes, np.int32)[pattern_indices.ravel()]


def _require_usable_verdicts(gold: GoldSet, verdicts: AlignedVerdicts, verdict_codes: Codes) -> None:
    """Raise an error unless at least half of the gold items have a usable verdict."""
    usable_count, present_count = int((verdict_codes != MISSING).sum()), int((verdicts.row_indices != MISSING).sum())
    if 2 * usable_count >= len(gold):
        return
    if 2 * present_count < len(gold):
        cause = msg("Most gold ids are not in it. Check that the ids are the same.")
    else:
        names = ", ".join(gold.labels.names[:10])
        cause = msg("Either the run is unfinished, or its verdicts are not these labels: {labels}.", labels=names)
    raise InvalidInputError(
        msg(
            "{file} has a usable verdict for only {usable:,} of the {items:,} gold items. {cause}",
            file=verdicts.table.name,
            usable=usable_count,
            items=len(gold),
            cause=cause,
        ),
        field="file",
    )


def _compute_gold_agreement(gold: GoldSet, verdict_codes: Codes, label_count: int) -> GoldAgreement:
    groups, is_answered = _encode_column(gold, "group")[1], verdict_codes != MISSING
    if gold.kind is TaskKind.PAIRWISE and TIE not in gold.gold and TIE not in verdict_codes:
        label_count = len((ANSWER_A, ANSWER_B))
    confusion = ConfusionMatrix.from_labels(gold.gold, verdict_codes, label_count, groups)
    if get_task_type(gold.kind).is_ordered:
        # A missing rating has no distance from the gold label, so the farthest rating is imputed.
        imputed_codes = np.where(is_answered, verdict_codes, np.where(2 * gold.gold < label_count, label_count - 1, 0))
        kappa = ConfusionMatrix.from_labels(gold.gold, imputed_codes, label_count, groups).estimate_metric(
            classification.make_weighted_kappa(2)
        )
    else:
        kappa = confusion.estimate_metric(classification.KAPPA)
    result = GoldAgreement(
        mcc=confusion.estimate_metric(classification.MCC),
        kappa=kappa,
        accuracy=confusion.estimate_metric(classification.ACCURACY),
        majority_baseline=float(np.bincount(gold.gold).max() / len(gold)),
        answered_accuracy=estimate_true_rate(
            (verdict_codes == gold.gold)[is_answered], None if groups is None else groups[is_answered]
        ),
    )
    if not gold.labels.positive:
        return result
    positive = list(gold.labels.positive_codes)
    binary_confusion = ConfusionMatrix.from_labels(
        np.isin(gold.gold, positive), np.where(is_answered, np.isin(verdict_codes, positive), -1), 2, groups
    )
    recall, fpr = (binary_confusion.estimate_metric(classification.BINARY_METRICS[name]) for name in ("recall", "fpr"))
    return replace(result, recall=recall, fpr=fpr)


def _compute_annotator_agreement(gold: GoldSet) -> AnnotatorBaseline:
    annotations = combine_chunks(gold.read_column("votes"))
    codes = to_numpy(
        pc.index_in(annotations.flatten().field("label"), value_set=to_string_array(gold.labels.names)), null=MISSING
    )
    counts = count_votes(to_numpy(pc.list_parent_indices(annotations)), codes, len(gold.labels.names))
    if not (counts.sum(axis=1) >= 2).any():
        reason = Undefined(msg("The gold holds no item with two annotators' votes."))
        return AnnotatorBaseline(reason, reason)
    patterns = LabelCounts.from_matrix(counts)
    return AnnotatorBaseline(
        patterns.estimate_observed_agreement(),
        patterns.estimate_krippendorff_alpha(MeasurementLevel.ORDINAL)
        if get_task_type(gold.kind).is_ordered
        else patterns.estimate_fleiss_kappa(),
    )


def _compare_languages(
    gold: GoldSet, verdict_codes: Codes, base_language: str | None
) -> tuple[str | None, list[LanguageAccuracy]]:
    """Return the base language, and each language's accuracy with a McNemar test against the base."""
    names, codes = _encode_column(gold, "language")
    if base_language is not None and base_language not in names:
        raise InvalidInputError(
            msg("No item is in the language {name!r}.", name=base_language[:80]), field="base_language"
        )
    if codes is None or not 2 <= len(names) <= MAX_LANGUAGES:
        return None, []
    base_language = base_language or names[int(np.bincount(codes[codes >= 0]).argmax())]
    is_correct, translation_codes, groups = (
        verdict_codes == gold.gold,
        _encode_translation_keys(gold),
        _encode_column(gold, "group")[1],
    )

    def get_correctness_by_translation(code: int) -> dict[int, bool]:
        rows = np.flatnonzero((codes == code) & (translation_codes >= 0))
        return dict(zip(translation_codes[rows].tolist(), is_correct[rows].tolist(), strict=True))

    base_correctness, comparisons = get_correctness_by_translation(names.index(base_language)), []
    for code, name in enumerate(names):
        language = LanguageAccuracy(
            name, estimate_true_rate(is_correct[codes == code], None if groups is None else groups[codes == code])
        )
        paired_outcomes = [
            (base_correctness[key], is_correct_here)
            for key, is_correct_here in get_correctness_by_translation(code).items()
            if key in base_correctness and name != base_language
        ]
        only_base_count, only_this_count = paired_outcomes.count((True, False)), paired_outcomes.count((False, True))
        p_value = run_mcnemar_test(only_base_count, only_this_count).p_value if paired_outcomes else None
        comparisons.append(
            replace(language, only_base_right=only_base_count, only_this_right=only_this_count, p_value=p_value)
        )
    return base_language, comparisons


def _encode_translation_keys(gold: GoldSet) -> NDArray[Any]:
    codes = _encode_column(gold, "translation_key")[1]
    return np.full(len(gold), MISSING) if codes is None else codes


def _encode_column(gold: GoldSet, column: str) -> tuple[Sequence[str], NDArray[Any] | None]:
    """Return a column's sorted distinct values, and each item's index into them (None if there are no values)."""
    if not gold.has_column(column):
        return [], None
    values = gold.read_column(column)
    names = sorted(values.unique().drop_null().to_pylist())
    return names, to_numpy(pc.index_in(values, value_set=to_string_array(names)), null=MISSING) if names else None


def _build_notes(gold: GoldSet) -> list[str]:
    sampled_count = gold.read_column("origin").to_pylist().count("sampled") if gold.has_column("origin") else 0
    note = nmsg(
        "{n:,} gold label was made by a model and accepted by sample, which can flatter a similar judge.",
        "{n:,} gold labels were made by a model and accepted by sample, which can flatter a similar judge.",
        sampled_count,
    )
    return [note] if sampled_count else []

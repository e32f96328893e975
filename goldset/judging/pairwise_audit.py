"""The parts of a judge audit that need pairs of answers: position, verbosity and self-enhancement bias."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldset.datasets.gold_set import GoldSet
from goldset.domain.enums import TaskKind
from goldset.domain.labels import ANSWER_A, ANSWER_B, TIE, LabelSet
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg, param
from goldset.judging.model_vendors import infer_vendor
from goldset.judging.report import SwapCounts
from goldset.judging.runner import build_vendor_notes
from goldset.judging.verdict_files import MISSING, AlignedVerdicts, parse_pair_label
from goldset.stats.classification import KAPPA
from goldset.stats.confusion import ConfusionMatrix
from goldset.stats.estimate import Undefined
from goldset.stats.intervals import estimate_proportion
from goldset.stats.judges import Bias, Codes, make_untested_bias, measure_position_bias, measure_preference_bias
from goldset.tabular import cells
from goldset.tabular.arrays import combine_chunks, fill_null, to_arrow, to_numpy, to_string_array
from goldset.tabular.columns import find_column, normalize_heading

SWAPPED_NAMES = ("answer", "position")

_INTEGER_PATTERN = re.compile(r"(\d{1,3}(?:[,.' ]\d{3}){1,2}|\d{1,9})(?:[.,]00?)?")


def convert_to_pairwise(gold: GoldSet) -> GoldSet:
    """Return a plain table's gold set as a pairwise one. Its labels must name the answers of a pair."""
    names = gold.labels.names
    sides = [parse_pair_label(name) for name in names]
    if gold.manifest or sorted(map(str, sides)) != [str(side) for side in range(len(names))]:
        raise InvalidInputError(
            msg(
                "The verdicts come in two orders, but the gold is not of pairs. For a table, give {kind_pairwise} "
                "and {labels} with the first answer's label, the second's, and a tie's.",
                kind_pairwise=param("kind", "pairwise"),
                labels=param("labels"),
            ),
            field="labels",
        )
    return replace(
        gold, kind=TaskKind.PAIRWISE, labels=LabelSet(tuple(names[sides.index(code)] for code in range(len(names))))
    )


def normalize_swapped_verdicts(gold: GoldSet, verdicts: AlignedVerdicts, swapped_names: str | None) -> AlignedVerdicts:
    """Return `verdicts` with each swapped verdict naming the winning answer.

    Some tools record the winning position instead. If that is misread, a perfect judge appears completely inconsistent.
    """
    if swapped_names not in (None, *SWAPPED_NAMES):
        raise InvalidInputError(
            msg(
                "{swapped_names} must be answer or position; got {value!r}.",
                swapped_names=param("swapped_names"),
                value=str(swapped_names)[:80],
            ),
            field="swapped_names",
        )
    swapped = verdicts.swapped
    if swapped is None or verdicts.is_goldset_run or swapped_names == "answer":
        return verdicts
    if swapped_names == "position":
        unswapped = np.select([swapped == ANSWER_A, swapped == ANSWER_B], [ANSWER_B, ANSWER_A], swapped)
        return replace(verdicts, swapped=unswapped.astype(np.int32))
    if (_compute_kappa_without_ties(gold.gold, swapped[:, 0]) or 0) < -0.2 and (
        _compute_kappa_without_ties(gold.gold, verdicts.original[:, 0]) or 0
    ) > 0.2:
        raise InvalidInputError(
            msg(
                "The swapped verdicts mostly oppose the gold, so they may name the position and not the answer. "
                "Say which, with {swapped_names_position} or {swapped_names_answer}.",
                swapped_names_position=param("swapped_names", "position"),
                swapped_names_answer=param("swapped_names", "answer"),
            ),
            field="swapped_names",
        )
    return verdicts


def count_swap_outcomes(gold: GoldSet, verdicts: AlignedVerdicts) -> SwapCounts | None:
    """Compare the verdicts of the two orders, or return None if no pair was swapped."""
    if verdicts.swapped is None:
        return None
    original, swapped = verdicts.original[:, 0], verdicts.swapped[:, 0]
    has_both = (original != MISSING) & (swapped != MISSING)
    has_tie, is_consistent = has_both & ((original == TIE) | (swapped == TIE)), has_both & (original == swapped)
    no_winner = Undefined(msg("No pair has a winner in both orders."))
    return SwapCounts(
        pairs=int(has_both.sum()),
        right_original=int((has_both & (original == gold.gold)).sum()),
        right_swapped=int((has_both & (swapped == gold.gold)).sum()),
        right_both=int((is_consistent & (original == gold.gold)).sum()),
        consistent=int(is_consistent.sum()),
        with_tie=int(has_tie.sum()),
        consistency=estimate_proportion(
            int((is_consistent & ~has_tie).sum()), int((has_both & ~has_tie).sum()), no_winner
        ),
    )


def measure_biases(
    gold: GoldSet, verdicts: AlignedVerdicts, verdict_codes: Codes, translation_codes: NDArray[Any]
) -> list[Bias]:
    """Return the position, verbosity and self-enhancement biases.

    Each pair counts in one language only, since translations would count one error several times.
    """
    if gold.kind is not TaskKind.PAIRWISE:
        return [make_untested_bias(msg("This needs pairs of answers."))] * 3
    is_counted = translation_codes < 0
    is_counted[np.unique(translation_codes, return_index=True)[1]] = True
    verdict_codes = np.where(is_counted, verdict_codes, MISSING)
    if verdicts.swapped is None:
        position = make_untested_bias(msg("The two answers were not compared in both orders."))
    else:
        position = measure_position_bias(verdicts.original[is_counted, 0], verdicts.swapped[is_counted, 0])
    lengths_a, lengths_b = (_get_answer_lengths(gold, verdicts, side) for side in "ab")
    no_lengths = msg("No decided pair has answers of known and different lengths.")
    verbosity = measure_preference_bias(
        gold.gold,
        verdict_codes,
        _to_side_codes(lengths_a > lengths_b, lengths_b > lengths_a),
        no_pairs_reason=no_lengths,
    )
    if verdicts.judge is None:
        return [
            position,
            verbosity,
            make_untested_bias(msg("The judge's name is not known. Give it with {model}.", model=param("model"))),
        ]
    vendor_match_a, vendor_match_b = (
        _match_judge_vendor(_get_item_column(gold, verdicts, f"model_{side}"), verdicts.judge) for side in "ab"
    )
    same_vendor_side = _to_side_codes(
        (vendor_match_a == 1) & (vendor_match_b == 0), (vendor_match_b == 1) & (vendor_match_a == 0)
    )
    no_same_vendor = msg("No decided pair sets a model of the judge's vendor against another vendor's.")
    return [
        position,
        verbosity,
        measure_preference_bias(gold.gold, verdict_codes, same_vendor_side, no_pairs_reason=no_same_vendor),
    ]


def build_pairwise_notes(gold: GoldSet, verdicts: AlignedVerdicts) -> list[str]:
    models = (name for side in "ab" for name in _get_item_column(gold, verdicts, f"model_{side}").unique().to_pylist())
    notes = build_vendor_notes(verdicts.judge, models)
    if verdicts.swapped is not None and not verdicts.is_goldset_run:
        single_order_count = int(((verdicts.original[:, 0] == MISSING) != (verdicts.swapped[:, 0] == MISSING)).sum())
        note = nmsg(
            "{n:,} pair has a verdict in one order only, and that verdict stands.",
            "{n:,} pairs have a verdict in one order only, and that verdict stands.",
            single_order_count,
        )
        notes += [note] if single_order_count else []
    return notes


def _compute_kappa_without_ties(gold_codes: Codes, verdict_codes: Codes) -> float | None:
    is_decided = np.isin(gold_codes, (ANSWER_A, ANSWER_B)) & np.isin(verdict_codes, (ANSWER_A, ANSWER_B))
    return ConfusionMatrix.from_labels(gold_codes[is_decided], verdict_codes[is_decided]).estimate_metric(KAPPA).value


def _to_side_codes(is_a: NDArray[np.bool_], is_b: NDArray[np.bool_]) -> Codes:
    """Return `ANSWER_A` where `is_a`, `ANSWER_B` where `is_b`, and `MISSING` elsewhere."""
    return np.select([is_a, is_b], [ANSWER_A, ANSWER_B], MISSING).astype(np.int32)


def _match_judge_vendor(models: pa.Array, judge: str) -> NDArray[np.int32]:
    """Return 1 for a model of the judge's vendor, 0 for another vendor's, and a negative code for an unnamed model."""
    return cells.encode_cells(pa.chunked_array([models]), lambda name: int(infer_vendor(name) == infer_vendor(judge)))


def _get_answer_lengths(gold: GoldSet, verdicts: AlignedVerdicts, side: str) -> NDArray[Any]:
    """Return the lengths of one side's answers, from their text or else from a length column."""
    answers = _get_item_column(gold, verdicts, f"answer_{side}")
    lengths = to_numpy(pc.utf8_length(answers))
    if lengths.any():
        return lengths
    names = (f"{prefix}_{suffix}" for prefix in ("length", "len") for suffix in (side, "ab".index(side) + 1))
    column = _get_item_column(gold, verdicts, *names)
    lengths = cells.encode_cells(pa.chunked_array([column]), _parse_length)
    for row in np.flatnonzero(lengths == cells.UNKNOWN)[:1].tolist():
        item_id, text = gold.ids[row].as_py()[:80], column[row].as_py()[:80]
        raise InvalidInputError(
            msg("The answer length of the item {id!r} must be an integer; got {text!r}.", id=item_id, text=text),
            field="file",
        )
    return np.where(lengths == cells.EMPTY, np.nan, lengths)


def _parse_length(text: str) -> int | None:
    """Parse an integer length. A length has no fraction, so `1,234` and `1.234` both mean 1234."""
    match = _INTEGER_PATTERN.fullmatch(normalize_text(text))
    return int(re.sub(r"\D", "", match[1])) if match else None


def _get_item_column(gold: GoldSet, verdicts: AlignedVerdicts, role: str, *aliases: str) -> pa.Array:
    """Return the column `role` from the gold set, or else from the verdict table. Missing values are empty strings."""
    if gold.has_column(role):
        return fill_null(combine_chunks(gold.read_column(role)), "")
    if name := next(
        (name for name in gold.metadata_names if normalize_heading(name) in map(normalize_heading, (role, *aliases))),
        None,
    ):
        return fill_null(combine_chunks(gold.read_metadata_column(name)), "")
    name = find_column(verdicts.table, role, fallbacks=aliases)
    values = [to_string_array([""]), *([combine_chunks(verdicts.table[name])] if name else [])]
    return pa.concat_arrays(values).take(to_arrow(verdicts.row_indices + 1 if name else np.zeros(len(gold), np.intp)))

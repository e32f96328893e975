"""Agreement on each clause: whether or not an annotation cites it with a positive label."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from goldset.interrater.report import ClauseAgreement
from goldset.stats.agreement import LabelCounts
from goldset.stats.sampling import Ints


def measure_clause_agreement(
    item: ArrayLike, cited_items: Mapping[str, ArrayLike], unknown_items: Mapping[str, ArrayLike]
) -> dict[str, ClauseAgreement]:
    """Return the agreement on each clause in `cited_items`.

    `item` has the item index of every annotation. `cited_items` and `unknown_items` have, by clause code, the item
    index of each annotation that cites the clause, and of each that did not assess it.
    """
    if not cited_items:
        return {}
    annotation_counts = np.bincount(np.asarray(item, np.int64))
    histogram = np.bincount(annotation_counts)
    agreement_by_code = {}
    for code, cited in sorted(cited_items.items(), key=lambda entry: entry[0]):
        cited_indexes, unknown_indexes = np.asarray(cited, np.int64), np.asarray(unknown_items.get(code, ()), np.int64)
        counts = _count_citations(annotation_counts, histogram, cited_indexes, unknown_indexes)
        agreement_by_code[code] = ClauseAgreement(
            items=counts.n,
            citations=len(cited_indexes),
            metrics={
                "observed": counts.estimate_observed_agreement(),
                "krippendorff_alpha": counts.estimate_krippendorff_alpha(),
                "fleiss_kappa": counts.estimate_fleiss_kappa(),
                "gwet_ac1": counts.estimate_gwet_ac1(),
                "positive_agreement": counts.estimate_specific_agreement(1),
            },
        )
    return agreement_by_code


def _count_citations(annotation_counts: Ints, histogram: Ints, cited: Ints, unknown: Ints) -> LabelCounts:
    """Return the counts of (not cited, cited) for one clause, in time proportional to `cited` and `unknown`."""
    items, positions = np.unique(np.concatenate([cited, unknown]), return_inverse=True)
    citation_counts = np.bincount(positions[: len(cited)], minlength=len(items))
    known_counts = annotation_counts[items] - np.bincount(positions[len(cited) :], minlength=len(items))
    # No annotation of any other item cites the clause, so those items differ only in their annotation count.
    base = len(histogram)
    other_weights = histogram - np.bincount(annotation_counts[items], minlength=base)
    keys = np.concatenate([known_counts * base + citation_counts, np.arange(base) * base])
    distinct_keys, key_indexes = np.unique(keys, return_inverse=True)
    weights = np.bincount(key_indexes, np.concatenate([np.ones(len(items)), other_weights])).astype(np.int64)
    sizes, positives = np.divmod(distinct_keys, max(base, 1))
    is_used = (sizes > 1) & (weights > 0)
    cells = np.stack([sizes - positives, positives], axis=1)[is_used].ravel()
    pattern, label = np.divmod(np.repeat(np.arange(len(cells)), cells), 2)
    return LabelCounts(pattern, label, weights[is_used], 2)

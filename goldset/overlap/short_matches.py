"""Decides which matches of short texts are copies, from their number and position: one match can be chance."""

from collections import Counter
from collections.abc import Iterator, Mapping

from goldset.overlap.containment import Hit

MIN_CLUSTER_SIZE = 10
MAX_LINE_GAP = 10
MIN_FILE_SHARE = 0.1


def select_copied_texts(matches: Mapping[str, tuple[int, Hit]], text_count: int) -> set[str]:
    """Return the texts in `matches` that are too many, or too close together, to be there by chance.

    Args:
        matches: The file index and best hit of each matched short text and each contaminated long text.
        text_count: The number of distinct texts that were searched for.
    """
    if 2 * len(matches) > text_count:
        return set(matches)
    value_counts = Counter(file_index for file_index, hit in matches.values() if not hit.is_embedded)
    min_value_count = max(MIN_CLUSTER_SIZE, MIN_FILE_SHARE * text_count)
    copied_texts = {text for text, (file_index, _) in matches.items() if value_counts[file_index] >= min_value_count}
    return copied_texts.union(*(cluster for cluster in _find_clusters(matches) if len(cluster) >= MIN_CLUSTER_SIZE))


def _find_clusters(matches: Mapping[str, tuple[int, Hit]]) -> Iterator[list[str]]:
    """Yield the groups of texts that follow each other in one file, at most `MAX_LINE_GAP` lines apart."""
    cluster: list[str] = []
    previous_file_index = previous_line = -1
    for file_index, line, text in sorted((file_index, hit.line, text) for text, (file_index, hit) in matches.items()):
        if file_index != previous_file_index or line - previous_line > MAX_LINE_GAP:
            yield cluster
            cluster = []
        cluster.append(text)
        previous_file_index, previous_line = file_index, line
    yield cluster

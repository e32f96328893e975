"""Contamination and duplicate commands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import goldset
from goldset.cli.base import EXIT_CHECK_FAILED, EXIT_ERROR, App, format_count, json_option, parse_comma_list
lazy from goldset.overlap.text_diff import DEFAULT_SIMILARITY

if TYPE_CHECKING:
    from goldset.overlap.result import Contamination, CorpusMatch
    from goldset.services.duplicates import DuplicateItem, DuplicatePairDetail


_MAX_PRINTED_ENTRIES = 30


@click.command()
@click.argument("gold")
@click.argument("corpus", nargs=-1, required=True)
@click.option("--id", metavar="COLUMN", help="The column of ids, when GOLD is a plain table.")
@click.option("--text", metavar="COLUMN", help="The column of texts, when GOLD is a plain table.")
@click.option("--fields", metavar="COL,COL", callback=parse_comma_list, help="Its columns of named fields instead.")
@click.option("--sheet", help="The sheet, when GOLD is a workbook.")
@click.option("--encoding", help="The corpus's encoding, if it is not detected correctly.")
@click.option("--gold-encoding", help="GOLD's encoding, if it is not detected correctly.")
@click.option("--workers", type=click.IntRange(1, 256), help="How many processes to use.  [default: every core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler. Its workers must see the same paths.")
@click.option("--keep/--no-keep", default=True, help="Store the result with a stored release.  [default: keep]")
@click.option("--with-holdout", is_flag=True, help="Show the passages that match a stored release's holdout items.")
@json_option
@click.pass_obj
def contamination(app: App, /, gold: str, corpus: tuple[str, ...], **options: Any) -> None:
    """Find GOLD's items inside training data and prompts.

    CORPUS is files, directories or globs of text, JSONL, CSV or Parquet, plain, gzip or zstd. Exits 1 if an item or the
    release's canary is found, and otherwise 2 if a file could not be read.
    """
    with app.show_progress() as progress:
        result = goldset.contamination(gold, corpus, db=app.db, progress=progress, **options)
    app.print_json(result)
    _print_contamination(app, result)
    if result.contaminated or result.canary:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
    if result.unreadable:
        raise click.exceptions.Exit(EXIT_ERROR)


def _print_contamination(app: App, result: Contamination) -> None:
    files = format_count(result.files, "file")
    app.print_lines(*result.counts.sentences, f"Scanned {files}, {result.bytes / 1e6:,.1f} MB, for {result.gold}.", "")
    for title, matches in ("Contaminated", result.contaminated), ("Needs review", result.review):
        if matches:
            app.print_table(
                ["Id", "Overlap", "Location", "Passage"],
                map(_format_match_row, matches[:_MAX_PRINTED_ENTRIES]),
                title=title,
            )
            app.print_lines(*_format_omitted_count(matches))
    for title, entries in (
        ("The canary is in", [f"{location.file}:{location.line}" for location in result.canary]),
        ("Not read in full", [f"{file.file}: {file.reason}" for file in result.unreadable]),
    ):
        if entries:
            app.print_lines(
                f"{title}:",
                *(f"  {entry}" for entry in entries[:_MAX_PRINTED_ENTRIES]),
                *_format_omitted_count(entries),
            )
    for title, ids in ("Too short to check", result.too_short), ("No text to check", result.no_text):
        if ids:
            app.print_lines(f"{title}: {', '.join(ids[:_MAX_PRINTED_ENTRIES])}", *_format_omitted_count(ids))


def _format_match_row(match: CorpusMatch) -> list[str]:
    passage = " ".join(match.passage.split())
    locations = "\n".join(
        [f"{match.file}:{match.line}", *(f"{location.file}:{location.line}" for location in match.also)]
    )
    overlap = "whole line" if match.overlap is None else f"{int(match.overlap * 100 + 1e-9)}%"
    return [match.id, overlap, locations, f"{passage[:80]}…" if len(passage) > 80 else passage]


def _format_omitted_count(entries: Sequence[object]) -> list[str]:
    return (
        [f"  and {len(entries) - _MAX_PRINTED_ENTRIES:,} more, which --json lists."]
        if len(entries) > _MAX_PRINTED_ENTRIES
        else []
    )


IdPairs = tuple[tuple[str, str], ...]


@click.command()
@click.argument("project")
@click.option("--threshold", type=float, help="The minimum similarity of a pair, from 0.5 to 1.  [default: 0.7]")
@click.option("--intended", nargs=2, multiple=True, metavar="ID ID", help="Mark this pair as an intended duplicate.")
@click.option("--not-intended", nargs=2, multiple=True, metavar="ID ID", help="Remove that mark.")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True, help="How many pairs to print.")
@json_option
@click.pass_obj
def duplicates(
    app: App, project: str, threshold: float | None, intended: IdPairs, not_intended: IdPairs, limit: int
) -> None:
    """List PROJECT's exact and near duplicates, conflicting gold labels first.

    What differs is shown in [brackets]. Nothing is merged or dropped.
    """
    namespace = app.workspace.duplicates
    for is_intended, pairs in (True, intended), (False, not_intended):
        for first, second in pairs:
            namespace.mark(project, first, second, intended=is_intended)
    with app.show_progress() as progress:
        report = namespace.find(
            project, threshold=DEFAULT_SIMILARITY if threshold is None else threshold, progress=progress
        )
    app.print_json(report)
    intended_count = sum(pair.intended for pair in report.pairs)
    open_count = len(report.pairs) - intended_count
    app.print_lines(
        f"{format_count(open_count, 'pair')} of duplicates among {report.items:,} items, "
        f"{report.conflicts:,} with conflicting gold labels."
        + (f" {intended_count:,} more marked as intended." if intended_count else "")
    )
    if listed_pairs := namespace.list(project, limit=limit).rows:
        app.print_table(
            ["Similarity", "Id", "Gold", "Text"], [row for pair in listed_pairs for row in _format_pair_rows(pair)]
        )
    if open_count > len(listed_pairs):
        app.print_lines(f"And {open_count - len(listed_pairs):,} more, which --json lists.")


def _format_pair_rows(pair: DuplicatePairDetail) -> list[list[str | None]]:
    similarity = "same" if pair.identical else f"{int(pair.similarity * 100)}%"
    notes = similarity, "conflict" if pair.conflict else ""
    noted_items = zip(notes, (pair.first, pair.second), strict=True)
    return [*([note, item.id, item.gold, _format_diff(item)] for note, item in noted_items), []]


def _format_diff(item: DuplicateItem) -> str:
    parts = (
        "".join(f"[{segment}]" if differs else segment for segment, differs in part) for part in item.parts if part
    )
    return " | ".join(" ".join(part.split()) for part in parts) or "(no text)"


COMMANDS = [contamination, duplicates]

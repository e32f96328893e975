"""The `item` commands, which list, show, decide and reopen items."""

from typing import Any

import click

from goldset.cli.base import App, format_timestamp, json_option, parse_comma_list
from goldset.domain.content import FieldValues, ImageDigest
from goldset.domain.enums import Category, DisputeReason, State
from goldset.domain.evidence import EvidenceSpan, locate_quote
from goldset.errors import InvalidInputError
lazy from goldset.services.items.detail import Item

CATEGORIES = [category.value for category in Category]

base_revision_option = click.option(
    "--base-revision", type=int, help="Fail if the item's revision, which `item show` prints, is no longer this one."
)


@click.group()
def item() -> None:
    """Find, read, decide and reopen items."""


@item.command("list")
@click.argument("project")
@click.option("--search", "q", help="Words that must all be in the id or the text.")
@click.option("--state", type=click.Choice([state.value for state in State]))
@click.option("--reason", type=click.Choice([reason.value for reason in DisputeReason]), help="Why it is disputed.")
@click.option("--category", type=click.Choice([*CATEGORIES, "none"]))
@click.option("--label", help="Its gold label or, while it has none, the label of any of its annotations.")
@click.option("--clause")
@click.option("--tag")
@click.option("--annotator")
@click.option("--only", metavar="[begun|stuck|silver|sample|counted|example|holdout|stale]")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--after", type=int, help="The `next` of the previous page.")
@json_option
@click.pass_obj
def list_items(app: App, /, project: str, **options: Any) -> None:
    """List the items that match every option."""
    page = app.workspace.items.list(project, **options)
    app.print_json({"items": page.rows, "next": page.next})
    app.print_table(
        ["Id", "Text", "Category", "State", "Gold", "Annotations"],
        (
            [row.id, row.excerpt.text[:60], row.category, row.state, row.gold, " ".join(row.votes or ())]
            for row in page.rows
        ),
    )
    if page.next:
        app.print_lines(f"More: --after {page.next}")


def _format_fields(values: FieldValues) -> list[str]:
    """Return a line for each field, and for each turn of a conversation. A preset's only text has no caption."""
    if values.keys() == {"text"} and isinstance(text := values["text"], str):
        return [text]
    lines = []
    for name, value in values.items():
        if isinstance(value, tuple):
            lines += [f"{name}:", *(f"  {turn.role}: {turn.content}" for turn in value)]
        else:
            lines.append(
                f"{name}: (image {value})" if isinstance(value, ImageDigest) else f"{name}: {value or '(empty)'}"
            )
    return lines


@item.command("show")
@click.argument("project")
@click.argument("id")
@json_option
@click.pass_obj
def show_item(app: App, project: str, id: str) -> None:
    """Show an item with all its annotations and decisions."""
    item = app.workspace.items.get(project, id)
    app.print_json(item)
    detail = item.reason.caption if item.reason else item.gold
    app.print_lines(
        f"{item.id}: {item.state}" + (f" ({detail})" if detail else ""),
        f"Revision: {item.revision}",
        "",
        *_format_fields(item.content.fields),
        *_format_gold_clauses(item),
    )
    annotation_rows = [
        (
            annotation.at,
            annotation.annotator,
            annotation.round,
            annotation.label or "asked",
            annotation.confidence,
            ", ".join(annotation.clauses),
            annotation.rationale,
        )
        for annotation in item.annotations
    ]
    decision_rows = [
        (
            decision.at,
            "gold owner",
            decision.round,
            decision.label or decision.verdict,
            None,
            ", ".join(decision.clauses),
            decision.rationale,
        )
        for decision in item.decisions
    ]
    app.print_table(
        ["Time", "User", "Round", "Label", "Confidence", "Clauses", "Rationale"],
        (
            [format_timestamp(timestamp), *cells]
            for timestamp, *cells in sorted([*annotation_rows, *decision_rows], key=lambda row: row[0])
        ),
    )


@item.command()
@click.argument("project")
@click.argument("id")
@click.option("--label", help="The gold label.")
@click.option("--exclude", is_flag=True, help="Exclude the item from the set.")
@click.option("--reason", "rationale", required=True, help="The rationale for the decision.")
@click.option("--category", type=click.Choice(CATEGORIES), help="Correct its category too.")
@click.option("--clauses", callback=parse_comma_list, default="", metavar="CODE,CODE")
@click.option(
    "--evidence",
    "quotes",
    multiple=True,
    metavar="CODE=PHRASE",
    help="Attach the first occurrence of a phrase to a cited clause. Repeatable. Default: the annotators' spans.",
)
@base_revision_option
@json_option
@click.pass_obj
def decide(app: App, /, project: str, id: str, quotes: tuple[str, ...], **decision: Any) -> None:
    """Set the gold label of an item in any state, or exclude the item."""
    if quotes:
        values = app.workspace.items.get(project, id).content.fields
        decision["evidence"] = [_locate_evidence(entry, values) for entry in quotes]
    app.workspace.items.decide(project, id, **decision)
    _print_item_state(app, project, id)


@item.command()
@click.argument("project")
@click.argument("id")
@base_revision_option
@json_option
@click.pass_obj
def undo(app: App, project: str, id: str, base_revision: int | None) -> None:
    """Revert an item's last decision."""
    app.workspace.items.undo(project, id, base_revision=base_revision)
    _print_item_state(app, project, id)


@item.command("one-more")
@click.argument("project")
@click.argument("id")
@base_revision_option
@json_option
@click.pass_obj
def one_more(app: App, project: str, id: str, base_revision: int | None) -> None:
    """Request one more annotation for an item, and keep its existing annotations."""
    app.workspace.items.ask_one_more(project, id, base_revision=base_revision)
    _print_item_state(app, project, id)


@item.command()
@click.argument("project")
@click.argument("ids", nargs=-1, required=True)
@click.option("--base-revision", "revisions", type=int, multiple=True, help="As for `item decide`; one for each id.")
@json_option
@click.pass_obj
def reopen(app: App, project: str, ids: tuple[str, ...], revisions: tuple[int, ...]) -> None:
    """Start a new round for these items. Earlier rounds stay in their history."""
    if revisions and len(revisions) != len(ids):
        raise click.UsageError(f"--base-revision must be given once for each id; got {len(revisions)} for {len(ids)}.")
    count = app.workspace.items.reopen(project, ids, base_revisions=dict(zip(ids, revisions, strict=False)))
    app.print_json({"reopened": count})
    app.print_lines(f"Reopened: {count:,}.")


def _locate_evidence(entry: str, values: FieldValues) -> EvidenceSpan:
    """Return the span for one `CODE=PHRASE` value of `--evidence`."""
    code, _, quote = entry.partition("=")
    if (span := locate_quote(quote, values, code)) is None:
        message = f"--evidence must be CODE=PHRASE, with a phrase that occurs in the item; got {entry[:100]!r}."
        raise InvalidInputError(message, field="evidence")
    return span


def _format_gold_clauses(item: Item) -> list[str]:
    """Return the lines that give the gold's clauses and evidence, or the clauses that are disputed."""
    codes_by_caption = {
        "Gold clauses": item.clauses,
        "Unknown clauses": item.unknown_clauses,
        "Disputed clauses": item.disputed_clauses,
    }
    lines = [f"{caption}: {', '.join(codes)}" for caption, codes in codes_by_caption.items() if codes]
    for span in item.evidence:
        location = span.field if span.turn is None else f"{span.field}[{span.turn}]"
        lines.append(f"Evidence for {span.clause}, in {location} {span.start}-{span.end}: {item.get_span_text(span)}")
    return ["", *lines] if lines else []


def _print_item_state(app: App, project_name: str, item_id: str) -> None:
    item = app.workspace.items.get(project_name, item_id)
    app.print_json({"id": item.id, "state": item.state, "gold": item.gold})
    app.print_lines(f"{item.id} is now {item.state}" + (f": {item.gold}." if item.gold else "."))


COMMANDS = [item]

"""Commands that import items, annotations and decisions."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from goldset.cli.base import App, combine_options, format_count, json_option, parse_comma_list
from goldset.cli.projects import format_dispute_instructions, format_status_warnings
from goldset.cli.quality import print_agreement
from goldset.domain.enums import TaskKind
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text, parse_matches
from goldset.serialization import to_jsonable

if TYPE_CHECKING:
    from goldset.services.imports.execution import ImportResult

_MAX_LISTED_IDS = 20
_MAX_LISTED_COLUMNS = 20
_ITEM_COLUMN_HELP = {
    "id": "Each item's id. With none, ids come from the content.",
    "text": "The text.",
    "category": "violation, safe, trap or edge.",
    "gold": "Gold labels. A column named just `label` is never inferred as gold.",
    "annotator": "With --label, for a row for each annotation: the annotator.",
    "label": "The annotation's label, or with --silver the model's label.",
    "rationale": "The rationale of the annotation, or else of the gold label.",
    "confidence": "The annotation's confidence, from 1 to 5.",
    "clauses": "The codes of the cited clauses. With no label column, any code is NG and none is OK.",
    "unknown-clauses": "The codes of the clauses that were not assessed.",
    "evidence": "A JSON list of spans, or of {clause, quote}.",
    "seconds": "The time spent on the annotation.",
    "image": "The file name of the item's image.",
    "group": "The item's group. In a relevance project, the query.",
    "language": "The item's language.",
    "translation-key": "What an item's translations share.",
    "tags": "Tags, separated by commas.",
    "answer-a": "In a pairwise project, the first answer.",
    "answer-b": "The second answer.",
    "model-a": "The model that wrote the first answer.",
    "model-b": "The model that wrote the second answer.",
}
_DECISION_COLUMN_HELP = {
    "id": "Each item's id.",
    "label": "The decision: a label, or `exclude`. A row with none is skipped.",
    "rationale": "Each decision's rationale.",
    "category": "The corrected category.",
    "clauses": "The codes of the clauses that the decision cites.",
    "evidence": "A JSON list of spans, or of {clause, quote}.",
}


def _make_file_options[Command: Callable[..., Any]](help_by_role: Mapping[str, str]) -> Callable[[Command], Command]:
    """Return a decorator that adds an option for each role in `help_by_role`, and the options for reading a file."""
    return combine_options(
        *(click.option(f"--{role}", metavar="COL", help=text) for role, text in help_by_role.items()),
        click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
        click.option("--encoding", metavar="NAME", help="Default: UTF-8, UTF-16, cp932 or cp1252, by the content."),
        click.option("--dry-run", is_flag=True, help="Report what would happen, and store nothing."),
    )


def _parse_match_option(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    return parse_matches(values)


@click.command("import")
@click.argument("project")
@click.argument("file")
@click.option(
    "--annotators", callback=parse_comma_list, metavar="COL,COL", help="A column of labels for each annotator."
)
@click.option(
    "--fields",
    callback=parse_comma_list,
    metavar="COL,COL",
    help="The columns that annotators and models see, instead of one text. Each may end in :text, :image or :messages.",
)
@click.option(
    "--clause-columns",
    callback=parse_comma_list,
    metavar="COL,COL",
    help="A column for each clause: 1, 0, or empty for unknown. With no label column, any violation is NG.",
)
@_make_file_options(_ITEM_COLUMN_HELP)
@click.option("--images", multiple=True, metavar="PATH", help="A directory or zip of images. Default: FILE's.")
@click.option(
    "--match", multiple=True, callback=_parse_match_option, metavar="NAME=MEMBER", help="An annotator who is a member."
)
@click.option("--update", is_flag=True, help="Replace what is stored for known ids. Changed text reopens an item.")
@click.option("--silver", is_flag=True, help="The items or labels are a model's, and wait for an audit.")
@click.option("--model", metavar="NAME", help="With --silver, the model's name. Default: the file's name.")
@click.option("--create", is_flag=True, help="Make PROJECT from the file's labels if it is new, and show agreement.")
@click.option(
    "--kind", type=click.Choice([kind.value for kind in TaskKind], case_sensitive=False), help="With --create."
)
@click.option("--labels", callback=parse_comma_list, metavar="A,B", help="With --create, the labels in order.")
@click.option(
    "--positive", callback=parse_comma_list, metavar="A", help='With --create, the labels that mean "flag it".'
)
@click.option("--quorum", type=int, help="With --create, how many people label each item. Default: 2.")
@json_option
@click.pass_obj
def import_file(app: App, /, project: str, file: str, create: bool, **options: Any) -> None:
    """Import items, annotations and gold labels into PROJECT, all or nothing.

    FILE is a table (CSV, TSV, XLSX, JSON, JSONL or Parquet; - for standard input), an export of Label Studio, doccano,
    Prodigy, Argilla or goldset, or a directory or zip of images. Name a column only if its role cannot be inferred
    from its heading; '' means that there is none. Other columns are stored as metadata.
    """
    project_options = {
        name: value for name in ("kind", "labels", "positive", "quorum") if (value := options.pop(name)) is not None
    }
    if project_options and not create:
        raise click.UsageError(f"--{next(iter(project_options))} requires --create.")
    workspace = app.open_workspace(create=create)
    is_new = create and normalize_text(project) not in {
        normalize_text(summary.name) for summary in workspace.projects.list()
    }
    with app.show_progress() as progress:
        if is_new:
            result = workspace.imports.create(project, file, progress=progress, **project_options, **options)
        else:
            result = workspace.imports.add(project, file, progress=progress, **options)
    if is_new and not result.dry_run:
        new_project = workspace.projects.get(project)
        labels = ", ".join(new_project.labels.names)
        if get_task_type(new_project.kind).allows_positive_labels:
            labels += f" (positive: {', '.join(new_project.labels.positive) or 'none'})"
        app.print_lines(
            f"Made {new_project.name}, a {new_project.kind} with the labels {labels} "
            f"and a quorum of {new_project.quorum}."
        )
        if codes := [clause.code for clause in workspace.policy.get(project).clauses]:
            ellipsis = ", …" if len(codes) > _MAX_LISTED_IDS else ""
            app.print_lines(f"Its policy has the clauses {', '.join(codes[:_MAX_LISTED_IDS])}{ellipsis}.")
    elif project_options and not is_new:
        app.print_lines(f"{project} already exists, and keeps its own kind, labels and quorum.")
    app.print_lines(*_format_import_result(result))
    app.print_json(
        to_jsonable(result) | ({} if result.dry_run else _print_project_status(app, project, with_agreement=create))
    )


@click.command()
@click.argument("project")
@click.argument("file")
@click.option("--reason", metavar="TEXT", help="The rationale for rows that have none. Default: it names FILE.")
@click.option("--update", is_flag=True, help="Replace existing decisions. A replaced value is never restored.")
@_make_file_options(_DECISION_COLUMN_HELP)
@json_option
@click.pass_obj
def resolve(app: App, /, project: str, file: str, **options: Any) -> None:
    """Record the gold owner's decisions on the items that FILE lists, all or nothing."""
    result = app.workspace.imports.resolve(project, file, **options)
    app.print_json(result)
    app.print_lines(
        _format_column_mapping(result.columns),
        f"{'Would decide' if result.dry_run else 'Decided'} {format_count(result.decided, 'item')}. "
        f"Overruled: {result.overruled:,}. Unchanged: {result.unchanged:,}."
        + _format_nonzero_count("Rows with no label", result.blank),
        *_format_stale_ids(result.stale),
    )
    if not result.dry_run:
        _print_project_status(app, project, with_agreement=False)


@click.command()
@click.argument("project")
@click.argument("name", required=False)
@click.argument("member", required=False)
@click.option("--different-person", is_flag=True, help="NAME is not the member who has the same name.")
@json_option
@click.pass_obj
def match(app: App, project: str, name: str | None, member: str | None, different_person: bool) -> None:
    """Match the imported annotator NAME to MEMBER, who is never assigned those items. With neither, list them."""
    if different_person:
        if name is None or member is not None:
            raise click.UsageError("--different-person takes NAME and no MEMBER.")
        app.workspace.imports.match(project, name, "")
    elif name is not None:
        if not member:
            raise click.UsageError("NAME requires MEMBER or --different-person.")
        moved_count = app.workspace.imports.match(project, name, member)
        app.print_lines(f"{name} is {member}, who takes over {format_count(moved_count, 'annotation')}.")
    annotators = app.workspace.imports.annotators(project)
    app.print_json({"annotators": annotators})
    app.print_table(
        ["Imported annotator", "Annotations", "Member"],
        ([annotator.name, None if annotator.member else annotator.votes, annotator.member] for annotator in annotators),
    )


def _format_import_result(result: ImportResult) -> list[str]:
    source = f"Read as an export of {result.tool}. " if result.tool else ""
    ellipsis = ", …" if len(result.metadata) > _MAX_LISTED_COLUMNS else ""
    metadata_note = (
        f" Metadata: {', '.join(result.metadata[:_MAX_LISTED_COLUMNS])}{ellipsis}." if result.metadata else ""
    )
    added = [format_count(result.added, "item"), format_count(result.annotations, "annotation")]
    added += [
        format_count(count, name)
        for count, name in ((result.gold, "gold label"), (result.silver, "silver item"))
        if count
    ]
    changes = _format_nonzero_count("Updated", result.updated) + _format_nonzero_count("Reopened", result.reopened)
    lines = [
        source + _format_column_mapping(result.columns) + metadata_note,
        f"{'Would add' if result.dry_run else 'Added'} {', '.join(added)}.{changes} Unchanged: {result.unchanged:,}.",
        *_format_stale_ids(result.stale),
    ]
    lines += [f"Note: {note}" for note in result.notes]
    return [*lines, "Nothing was stored."] if result.dry_run else lines


def _format_nonzero_count(name: str, count: int) -> str:
    return f" {name}: {count:,}." if count else ""


def _format_stale_ids(ids: Sequence[str]) -> list[str]:
    if not ids:
        return []
    listed_ids = ", ".join(ids[:_MAX_LISTED_IDS]) + (", … (--json lists all)" if len(ids) > _MAX_LISTED_IDS else "")
    return [
        f"Stale: {format_count(len(ids), 'item')} not changed, because the file has a value that was since replaced: "
        f"{listed_ids}. `goldset item decide` can restore a label."
    ]


def _print_project_status(app: App, project: str, *, with_agreement: bool) -> dict[str, object]:
    """Print the project's status and optionally its agreement, and return them as JSON values."""
    status = app.workspace.projects.status(project)
    payload: dict[str, object] = {"status": to_jsonable(status)}
    if with_agreement and status.annotations:
        report = app.workspace.agreement.measure(project)
        payload["agreement"] = report.to_dict()
        app.print_lines("")
        print_agreement(app, report)
    states = f"{status.gold:,} gold, {status.disputed:,} disputed, {status.open:,} open"
    app.print_lines(
        f"{status.project} has {format_count(status.items, 'item')}: {states}.", *format_status_warnings(status)
    )
    if status.disputed:
        app.print_lines(format_dispute_instructions(status.project))
    return payload


def _format_column_mapping(columns: Mapping[str, object]) -> str:
    names = {role: ", ".join(name) if isinstance(name, list | tuple) else name for role, name in columns.items()}
    return "Columns: " + "; ".join(role if role == name else f"{role} = {name}" for role, name in names.items()) + "."


COMMANDS = [import_file, resolve, match]

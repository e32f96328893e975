"""Import pages for items and decisions: upload a file, review a preview, then store it."""

from collections.abc import Mapping, Sequence
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.file import FileField, FileRequired
from wtforms import BooleanField, MultipleFileField, SelectField, StringField

from goldset.domain.fields import IMAGE_FIELD, TEXT_FIELD, FieldType
from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.jobs.queue import JobStatus, make_job_not_found_error
from goldset.request_context import g, requires
from goldset.services.access import Project
from goldset.web.forms import Form, MultilineField, flash_errors, flash_message, get_status_code, show_errors_on
from goldset.web.pages.jobs import get_finished_job, start_job, store_upload

_ANNOTATOR_COLUMN_ROLE = "annotators"
_CLAUSE_COLUMN_ROLE = "clause_columns"
_REPEATABLE_ROLES = (_ANNOTATOR_COLUMN_ROLE, _CLAUSE_COLUMN_ROLE)
_MAX_MATCH_FIELDS = 50

_PRESET_ROLES = {field.column: field.caption for field in (TEXT_FIELD, IMAGE_FIELD)}
_FIELD_ROLE = "fields"
_FIELD_ROLES = {
    f"{_FIELD_ROLE}:{FieldType.TEXT}": msg("Field: text"),
    f"{_FIELD_ROLE}:{FieldType.IMAGE}": msg("Field: image file name"),
    f"{_FIELD_ROLE}:{FieldType.MESSAGES}": msg("Field: conversation"),
}
_ITEM_ROLES = {
    "id": msg("Item id"),
    "category": msg("Category (violation, safe, trap, edge)"),
}
_MODEL_ROLES = {
    "model_a": msg("Model of the first answer"),
    "model_b": msg("Model of the second answer"),
}
_ANNOTATION_ROLES = {
    "gold": msg("Gold label"),
    _ANNOTATOR_COLUMN_ROLE: msg("One annotator's labels"),
    "annotator": msg("Annotator (one row per annotation)"),
    "label": msg("Label (one row per annotation)"),
    "rationale": msg("Rationale"),
    "confidence": msg("Confidence (1 to 5)"),
    "clauses": msg("Cited clauses"),
    "unknown_clauses": msg("Clauses not assessed"),
    _CLAUSE_COLUMN_ROLE: msg("One clause (1, 0 or empty)"),
    "evidence": msg("Evidence (spans or quotes)"),
    "seconds": msg("Time spent (seconds)"),
}
_METADATA_ROLES = {
    "group": msg("Group"),
    "language": msg("Language"),
    "translation_key": msg("Translation key"),
    "tags": msg("Tags"),
}
DECISION_ROLES = {
    "": msg("Not used"),
    "id": _ITEM_ROLES["id"],
    "label": msg("Your decision"),
    "rationale": _ANNOTATION_ROLES["rationale"],
    "category": _ITEM_ROLES["category"],
    "clauses": _ANNOTATION_ROLES["clauses"],
    "evidence": _ANNOTATION_ROLES["evidence"],
    "text": msg("Text (if there is no id)"),
    _FIELD_ROLE: msg("Field (if there is no id)"),
}
_ENCODINGS = {
    "": msg("Detect automatically"),
    "utf-8": "UTF-8",
    "cp932": "Shift_JIS",
    "utf-16": "UTF-16",
    "cp1252": "Windows-1252",
}


class ImportFileForm(Form):
    file = FileField(msg("File to import"), [FileRequired(msg("Choose a file to import."))])


class ItemUploadForm(ImportFileForm):
    images = MultipleFileField(
        msg("Images that the file names"), description=msg("Choose the images themselves, or one zip of them.")
    )
    model = StringField(
        msg("The model that made these items or labels"),
        default="",
        description=msg("If you name one, they are kept as silver, and enter no release until they pass an audit."),
    )


class AnnotatorMatchForm(Form):
    name = StringField(default="")
    member = StringField(default="")


class ImportReviewForm(Form):
    """The options of an import. `build_review_form` adds a field for each column and each imported annotator."""

    sheet = SelectField(msg("Sheet"), validate_choice=False, default="")
    encoding = SelectField(
        msg("Character encoding"),
        choices=_ENCODINGS,
        default="",
        description=msg("Change this if the text is garbled."),
    )
    update = BooleanField(
        msg("Update existing values"),
        description=msg("What is stored is replaced with what this file says. An item whose text changes is reopened."),
    )
    reason = MultilineField(msg("Rationale for the rows that have none"), default="")

    roles: Mapping[str, str]
    column_fields: Sequence[tuple[Mapping[str, Any], SelectField]]
    annotator_fields: Sequence[tuple[str, SelectField]]

    def get_column_mapping(self) -> dict[str, Any]:
        """Return the selected column name (or names, for annotator and clause columns) by role."""
        roles = [role for role in self.roles if role and not role.startswith(_FIELD_ROLE)]
        mapping: dict[str, Any] = {role: [] if role in _REPEATABLE_ROLES else "" for role in roles}
        for column, field in self.column_fields:
            if field.data in _REPEATABLE_ROLES:
                mapping[field.data].append(column["name"])
            elif field.data not in roles:
                continue
            elif mapping[field.data]:
                message = msg("This role is already assigned to the column {name!r}.", name=mapping[field.data])
                raise InvalidInputError(message, field=field.name)
            else:
                mapping[field.data] = column["name"]
        if any(field.data in _FIELD_ROLES for _, field in self.column_fields):
            return mapping | dict.fromkeys(_PRESET_ROLES, "") | {"fields": self._list_field_entries()}
        return mapping

    def _list_field_entries(self) -> list[str]:
        """Return the `fields` option. Beside other fields, the text and the image are named fields too."""
        entries = []
        for column, field in self.column_fields:
            if field.data in _FIELD_ROLES or field.data in _PRESET_ROLES:
                field_type = field.data.rpartition(":")[2]
                is_undetermined = not column["example"] and field.data == field.object_data
                entries.append(column["name"] if is_undetermined else f"{column['name']}:{field_type}")
        return entries

    def has_changed(self, *fields: Any) -> bool:
        """Return True if any of `fields` differs from the value that was previewed."""
        return any((field.data or "") != (field.object_data or "") for field in fields)


def get_item_column_roles(project: Project, *, is_silver: bool) -> dict[str, str]:
    """Return the display names, by role, of the roles that a column can have in an item import."""
    task_type = get_task_type(project.kind)
    metadata_roles = _METADATA_ROLES | {field.column: field.caption for field in task_type.fields if field.alias_of}
    label_roles = {"label": msg("The model's label")} if is_silver else _ANNOTATION_ROLES
    return {
        "": msg("Metadata"),
        "id": _ITEM_ROLES["id"],
        **({} if project.named_fields else _PRESET_ROLES),
        **(_FIELD_ROLES if project.named_fields or not project.item_count else {}),
        "category": _ITEM_ROLES["category"],
        **{field.column: field.caption for field in task_type.fields if field.is_required and not field.alias_of},
        **{role: _MODEL_ROLES[role] for role in task_type.model_columns},
        **label_roles,
        **metadata_roles,
    }


def build_review_form(
    preview: Mapping[str, Any], options: Mapping[str, Any], roles: Mapping[str, str], members: Sequence[str] = ()
) -> ImportReviewForm:
    """Build the review form for `preview`, with a role field for each column and a member field for each annotator."""
    sample = preview["sample"] or {}
    has_fixed_columns = (preview["outcome"] or {}).get("tool") == "goldset"
    columns = [] if has_fixed_columns else sample.get("columns", [])
    annotator_names = list(preview["members"]) if members and len(preview["members"]) <= _MAX_MATCH_FIELDS else []
    member_choices = {"": msg("Not a member"), **{name: name for name in members}}
    defaults = [column["role"] if column["role"] in roles else column["role"].partition(":")[0] for column in columns]
    choices = {role: caption for role, caption in roles.items() if role != _FIELD_ROLE or role in defaults}
    fields: dict[str, Any] = {
        f"use-{index}": SelectField(column["name"], choices=choices, default=defaults[index])
        for index, column in enumerate(columns)
    }
    fields |= {
        f"is-{index}": SelectField(name, choices=member_choices, default=preview["members"][name])
        for index, name in enumerate(annotator_names)
    }
    if roles is DECISION_ROLES:
        fields["update"] = BooleanField(
            msg("Update existing values"), description=msg("A value that was since replaced is never restored.")
        )
    data = {name: options.get(name) or "" for name in ("encoding", "update", "reason")} | {"sheet": sample.get("sheet")}
    form: ImportReviewForm = type("Review", (ImportReviewForm,), fields)(data=data)
    form.sheet.choices = {name: name for name in preview["sheets"]}
    form.roles, form.column_fields = roles, [(column, form[f"use-{index}"]) for index, column in enumerate(columns)]
    form.annotator_fields = [(name, form[f"is-{index}"]) for index, name in enumerate(annotator_names)]
    return form


def read_import_options(form: ImportReviewForm, previous_options: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """Return the import options in `form`, and whether they differ from `previous_options`."""
    options: dict[str, Any] = {"update": form.update.data}
    if form.roles is DECISION_ROLES:
        options["reason"] = form.reason.data
    options |= {name: previous_options[name] for name in ("silver", "model") if name in previous_options}
    options |= {"sheet": form.sheet.data or None, "encoding": form.encoding.data or None}
    if form.has_changed(form.sheet, form.encoding) or not form.column_fields:
        return options, form.has_changed(form.sheet, form.encoding, form.update)  # the columns may differ
    options |= form.get_column_mapping()
    column_fields = [field for _, field in form.column_fields]
    if form.annotator_fields and all(
        field.data == field.object_data for field in column_fields if _has_annotator_role(field)
    ):
        # An empty value declares a different person, so it is sent only if the user chose it.
        options["match"] = {
            name: field.data
            for name, field in form.annotator_fields
            if field.data or field.object_data or name in previous_options.get("match", {})
        }
    return options, form.has_changed(form.update, *column_fields, *(field for _, field in form.annotator_fields))


def _has_annotator_role(field: SelectField) -> bool:
    return bool({field.data, field.object_data} & {_ANNOTATOR_COLUMN_ROLE, "annotator", "label"})


blueprint = Blueprint("imports", __name__, url_prefix="/projects/<project>/import")

# For each kind of job, the endpoints of its upload, review and result pages.
_ITEM_IMPORT_JOB, _DECISION_IMPORT_JOB = "imports.import_file", "imports.resolve_file"
_JOB_ENDPOINTS = {
    _ITEM_IMPORT_JOB: (".upload_items", ".review_items", ".show_item_result"),
    _DECISION_IMPORT_JOB: (".upload_decisions", ".review_decisions", ".show_decision_result"),
}


@blueprint.route("/", methods=["GET", "POST"])
@requires(Permission.IMPORT)
def upload_items(project: str) -> ResponseReturnValue:
    form = ItemUploadForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            file = store_upload(form.file.data)
            images = [store_upload(upload).id for upload in form.images.data or () if getattr(upload, "filename", "")]
            options = {"silver": True, "model": form.model.data} if (form.model.data or "").strip() else {}
            return _start_import_job(
                _ITEM_IMPORT_JOB, file.name, {"file": file.id, "images": images, "choices": options}, preview=True
            )
    g.workspace.jobs.expect()
    can_manage = g.project.has_permission(Permission.MANAGE)
    annotators = g.workspace.imports.annotators(project) if can_manage else []
    page = render_template("imports/index.html", form=form, annotators=annotators, members=_list_member_names())
    return page, get_status_code(form)


@blueprint.route("/review", methods=["GET", "POST"])
@requires(Permission.IMPORT)
def review_items(project: str) -> ResponseReturnValue:
    job = _get_finished_import_job(_ITEM_IMPORT_JOB, preview=True)
    options = job.arguments["choices"]
    roles = get_item_column_roles(g.project, is_silver=bool(options.get("silver")))
    return _handle_review_form(
        _ITEM_IMPORT_JOB,
        job,
        build_review_form(job.result, options, roles, _list_member_names()),
        "imports/item_review.html",
    )


@blueprint.get("/done")
@requires(Permission.IMPORT)
def show_item_result(project: str) -> ResponseReturnValue:
    outcome, status = (
        _get_finished_import_job(_ITEM_IMPORT_JOB, preview=False).result,
        g.workspace.projects.status(project),
    )
    return render_template("imports/item_result.html", outcome=outcome, status=status)


@blueprint.route("/decisions", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def upload_decisions(project: str) -> ResponseReturnValue:
    form = ImportFileForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            file = store_upload(form.file.data)
            return _start_import_job(_DECISION_IMPORT_JOB, file.name, {"file": file.id, "choices": {}}, preview=True)
    return render_template("imports/decision_upload.html", form=form), get_status_code(form)


@blueprint.route("/decisions/review", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def review_decisions(project: str) -> ResponseReturnValue:
    job = _get_finished_import_job(_DECISION_IMPORT_JOB, preview=True)
    form = build_review_form(job.result, job.arguments["choices"], DECISION_ROLES)
    return _handle_review_form(_DECISION_IMPORT_JOB, job, form, "imports/decision_review.html")


@blueprint.get("/decisions/done")
@requires(Permission.DECIDE)
def show_decision_result(project: str) -> ResponseReturnValue:
    outcome, status = (
        _get_finished_import_job(_DECISION_IMPORT_JOB, preview=False).result,
        g.workspace.projects.status(project),
    )
    return render_template("imports/decision_result.html", outcome=outcome, status=status)


@blueprint.post("/match")
@requires(Permission.MANAGE)
def match_annotator(project: str) -> ResponseReturnValue:
    form = AnnotatorMatchForm()
    with flash_errors():
        g.workspace.imports.match(project, form.name.data or "", form.member.data or "")
        flash_message(
            msg(
                "The annotations of {name} now count as those of {member}.",
                name=form.name.data,
                member=form.member.data,
            )
        )
    return redirect(url_for(".upload_items", project=project), 303)


def _handle_review_form(kind: str, job: JobStatus, form: ImportReviewForm, template: str) -> ResponseReturnValue:
    """Start the import if the submitted options are those that were previewed; otherwise preview again."""
    if form.validate_on_submit():
        with show_errors_on(form):
            options, has_changed = read_import_options(form, job.arguments["choices"])
            needs_preview = has_changed or job.result["error"] is not None or "store" not in request.form
            if has_changed and "store" in request.form:
                flash_message(
                    msg("Nothing is stored yet. Your choices changed, so check the new counts and confirm again."),
                    "warning",
                )
            file_name = g.workspace.jobs.file(g.project.name, job.arguments["file"]).name
            return _start_import_job(kind, file_name, {**job.arguments, "choices": options}, preview=needs_preview)
    return render_template(template, form=form, preview=job.result), get_status_code(form)


def _start_import_job(kind: str, file_name: str, arguments: Mapping[str, Any], *, preview: bool) -> ResponseReturnValue:
    back_url, review_url, result_url = (url_for(endpoint, project=g.project.name) for endpoint in _JOB_ENDPOINTS[kind])
    title = msg("Checking {file}", file=file_name) if preview else msg("Importing {file}", file=file_name)
    return start_job(
        kind,
        title,
        {**arguments, "preview": preview},
        success_url=review_url if preview else result_url,
        back_url=back_url,
    )


def _get_finished_import_job(kind: str, *, preview: bool) -> JobStatus:
    job = get_finished_job()
    if job.kind != kind or job.arguments.get("preview") != preview:
        raise make_job_not_found_error()
    return job


def _list_member_names() -> list[str]:
    members = g.workspace.people.list(g.project.name) if g.project.has_permission(Permission.MANAGE) else ()
    return [member.name for member in members if member.role is not None]

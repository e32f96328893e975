"""Project settings pages. A rule change that can alter item states is previewed before it is applied."""

from typing import cast

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from wtforms import BooleanField, FieldList, FloatField, HiddenField, IntegerField, SelectField, StringField
from wtforms.validators import InputRequired

from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.i18n import msg
from goldset.request_context import g, requires
from goldset.web.forms import (
    CheckboxListField,
    EditForm,
    Form,
    MultilineField,
    flash_message,
    get_status_code,
    show_errors_on,
)
from goldset.web.pages.jobs import get_finished_job, start_job

blueprint = Blueprint("settings", __name__, url_prefix="/projects/<project>/settings")


class RulesForm(EditForm):
    quorum = IntegerField(
        msg("Quorum"),
        [InputRequired()],
        description=msg("The number of annotators for each item. Choose 1 if you work alone."),
    )
    positive = CheckboxListField(msg("Positive labels"), description=msg("They mean “flag it”, and need a rationale."))
    needs_same_clauses = BooleanField(
        msg("Annotators must cite the same clauses"),
        description=msg("If this is off, a clause that only some of them cite is unknown, and causes no dispute."),
    )


class RenameLabelForm(Form):
    old = SelectField(msg("Label"))
    new = StringField(msg("New name"), default="")


class NewLabelForm(Form):
    name = StringField(msg("Another label"), default="")


class HoldoutForm(EditForm):
    base_revision = HiddenField(id="holdout_base_revision")
    acceptance_gates = MultilineField(
        msg("Acceptance gates, one to a line"),
        description=msg("An engineer learns only whether a submission passed them all. With none, it waits for you."),
        render_kw={"placeholder": "recall>=0.9", "lang": "en", "rows": 3},
    )
    holdout_runs = IntegerField(
        msg("Holdout submissions that engineers may make"),
        [InputRequired()],
        description=msg("The quota covers all releases. Each result reveals one bit about the labels, so keep it low."),
    )


class AnnotationSettingsForm(EditForm):
    question = StringField(msg("Question"), default="", description=msg("Shown above the labels."))
    descriptions = FieldList(StringField(default=""))
    content_warning = MultilineField(
        msg("Content warning"), default="", description=msg("Shown before the first item.")
    )
    shown_columns = CheckboxListField(
        msg("Columns that annotators see"),
        description=msg("Leave out any column that hints at the answer."),
    )
    needs_clause = BooleanField(msg("A positive label must cite a clause, once the policy has any"))
    needs_evidence = BooleanField(
        msg("A violated clause must have an evidence span"),
        description=msg("Items that have an image are exempt."),
    )
    owner_annotates = BooleanField(
        msg("The gold owner also annotates"),
        description=msg("You then see no annotations on an item that you can still annotate."),
    )
    check_rate = FloatField(
        msg("Control item rate (%)"),
        description=msg(
            "Items that you have decided are assigned again to measure annotators. These annotations never count "
            "towards the quorum."
        ),
    )
    lease_minutes = IntegerField(
        msg("Lease duration (minutes)"),
        [InputRequired()],
        description=msg("When the lease expires, the item is assigned to another annotator."),
    )


@blueprint.get("/")
@requires(Permission.MANAGE)
def show_settings(project: str) -> ResponseReturnValue:
    return _render_settings_page()


@blueprint.post("/rules")
@requires(Permission.MANAGE)
def update_rules(project: str) -> ResponseReturnValue:
    form = _build_rules_form(is_submitted=True)
    if not form.validate():
        return _render_settings_page(rules_form=form), get_status_code(form)
    # Changing only the quorum does not confirm that no label is positive.
    positive = form.positive.data or (None if g.project.needs_positive_choice else [])
    changes = {"quorum": form.quorum.data, "positive": positive}
    if get_task_type(g.project.kind).allows_positive_labels:
        changes["needs_same_clauses"] = form.needs_same_clauses.data
    back_url = url_for(".show_settings", project=project)
    if "confirm" in request.form:
        success_url = url_for("overview.show_overview", project=project)
        return start_job(
            "projects.change_rules", msg("Changing the rules"), changes, success_url=success_url, back_url=back_url
        )
    success_url = url_for(".show_rule_preview", project=project)
    return start_job(
        "projects.preview_rules", msg("Calculating the new counts"), changes, success_url=success_url, back_url=back_url
    )


@blueprint.get("/rules")
@requires(Permission.MANAGE)
def show_rule_preview(project: str) -> ResponseReturnValue:
    job = get_finished_job()
    return render_template(
        "settings/rule_preview.html",
        preview=job.result,
        changes=job.arguments,
        form=_build_rules_form(is_submitted=False),
    )


@blueprint.post("/rename-label")
@requires(Permission.MANAGE)
def rename_label(project: str) -> ResponseReturnValue:
    form = _build_rename_form(is_submitted=True)
    if form.validate():
        with show_errors_on(form):
            g.workspace.projects.rename_label(project, form.old.data, form.new.data or "")
            return _redirect_after_save(project)
    return _render_settings_page(rename_form=form), 422


@blueprint.post("/labels")
@requires(Permission.MANAGE)
def add_label(project: str) -> ResponseReturnValue:
    form = NewLabelForm()
    if form.validate():
        with show_errors_on(form):
            g.workspace.projects.add_label(project, form.name.data or "")
            return _redirect_after_save(project)
    return _render_settings_page(new_label_form=form), 422


@blueprint.post("/desk")
@requires(Permission.MANAGE)
def update_annotation_settings(project: str) -> ResponseReturnValue:
    form = _build_annotation_form(is_submitted=True)
    if form.validate():
        with show_errors_on(form):
            changes = form.data | {"check_rate": (form.check_rate.data or 0) / 100}
            del changes["base_revision"]
            g.workspace.projects.change_settings(project, **changes | {"shown_columns": form.shown_columns.data or []})
            return _redirect_after_save(project)
    return _render_settings_page(annotation_form=form), get_status_code(form)


@blueprint.post("/holdout")
@requires(Permission.MANAGE)
def update_holdout_settings(project: str) -> ResponseReturnValue:
    form = _build_holdout_form(is_submitted=True)
    if form.validate():
        with show_errors_on(form):
            gates = [gate for line in (form.acceptance_gates.data or "").splitlines() if (gate := line.strip())]
            quota = cast(int, form.holdout_runs.data)  # the field is required
            g.workspace.projects.change_settings(project, holdout_runs=quota, acceptance_gates=gates)
            return _redirect_after_save(project)
    return _render_settings_page(holdout_form=form), get_status_code(form)


@blueprint.post("/archive")
@requires(Permission.MANAGE)
def set_archived(project: str) -> ResponseReturnValue:
    g.workspace.projects.archive(project, archived=request.form.get("archived") == "yes")
    return _redirect_after_save(project)


def _render_settings_page(**rejected_forms: Form) -> str:
    forms = {
        "rules_form": _build_rules_form(is_submitted=False),
        "rename_form": _build_rename_form(is_submitted=False),
        "new_label_form": NewLabelForm(formdata=None),
        "annotation_form": _build_annotation_form(is_submitted=False),
        "holdout_form": _build_holdout_form(is_submitted=False),
    }
    return render_template("settings/index.html", **forms | rejected_forms)


def _build_holdout_form(*, is_submitted: bool) -> HoldoutForm:
    settings = g.project.settings
    gates = "\n".join(settings.acceptance_gates)
    return HoldoutForm(
        request.form if is_submitted else None, holdout_runs=settings.holdout_runs, acceptance_gates=gates
    )


def _build_rules_form(*, is_submitted: bool) -> RulesForm:
    form = RulesForm(
        request.form if is_submitted else None,
        quorum=g.project.quorum,
        positive=g.project.labels.positive,
        needs_same_clauses=g.project.settings.needs_same_clauses,
    )
    form.positive.choices = list(g.project.labels.names)  # type: ignore[assignment]
    return form


def _build_rename_form(*, is_submitted: bool) -> RenameLabelForm:
    form = RenameLabelForm(request.form if is_submitted else None)
    form.old.choices = list(g.project.labels.names)  # type: ignore[assignment]
    return form


def _build_annotation_form(*, is_submitted: bool) -> AnnotationSettingsForm:
    names, settings = g.project.labels.names, g.project.settings
    display_values = {
        "descriptions": [settings.get_label_description(code) for code in range(len(names))],
        "check_rate": round(settings.check_rate * 100, 6),
    }
    form = AnnotationSettingsForm(request.form if is_submitted else None, data=vars(settings) | display_values)
    form.shown_columns.choices = g.workspace.items.metadata_columns(g.project.name)  # type: ignore[assignment]
    for field, name in zip(form.descriptions, names, strict=False):
        field.label.text = msg("What {label} means", label=name)
    return form


def _redirect_after_save(project: str) -> ResponseReturnValue:
    flash_message(msg("Saved."))
    return redirect(url_for(".show_settings", project=project), 303)

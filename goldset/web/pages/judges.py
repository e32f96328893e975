"""LLM task pages: judging a release, generating and pre-labelling items, and auditing judges."""

from typing import Any

from flask import Blueprint, Response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.file import FileField, FileRequired
from wtforms import BooleanField, IntegerField, SelectField, StringField
from wtforms.validators import InputRequired, Optional

from goldset.domain.enums import Category, Split
from goldset.domain.permissions import Permission
from goldset.domain.text import split_list
from goldset.i18n import msg
from goldset.request_context import g, requires
from goldset.services.llm_tasks.repository import JOB_KIND, LlmTaskKind
from goldset.web.forms import (
    CheckboxListField,
    Form,
    MultilineField,
    build_choices,
    get_page_cursor,
    get_status_code,
    show_errors_on,
)
from goldset.web.pages.jobs import get_finished_job, start_job, store_upload

blueprint = Blueprint("judges", __name__, url_prefix="/projects/<project>/judges")


class LlmTaskForm(Form):
    endpoint = SelectField(msg("Model"))
    rubric = MultilineField(
        msg("Custom rubric"), default="", description=msg("Leave it empty to use the policy."), render_kw={"rows": 4}
    )
    max_calls = IntegerField(msg("Maximum calls"), [Optional()])

    def get_options(self) -> dict[str, Any]:
        options = {name: value for name, value in self.data.items() if name not in ("endpoint", "max_calls")}
        return options | {"rubric": (self.rubric.data or "").strip() or None}


class JudgeRunForm(LlmTaskForm):
    version = SelectField(msg("Release"))
    split = SelectField(
        msg("Items to send"),
        choices=build_choices(Split),
        default=Split.PUBLIC.value,
        description=msg("The model's provider receives these items. An engineer's run on the holdout uses the quota."),
    )
    repeats = IntegerField(
        msg("Repeats per item"),
        [InputRequired()],
        default=1,
        description=msg("With two or more, the audit shows how stable the verdicts are."),
    )


class PrelabelForm(LlmTaskForm):
    count = IntegerField(msg("Number of items"), [Optional()], description=msg("Leave it empty for all of them."))


class GenerationForm(LlmTaskForm):
    count = IntegerField(msg("Number of items"), [Optional()], description=msg("Leave it empty to fill the gaps."))
    categories = CheckboxListField(msg("Only these categories"), choices=build_choices(Category), default=[])
    clauses = CheckboxListField(msg("Only these clauses"), default=[])
    languages = StringField(
        msg("Languages"), default="", description=msg("Such as ja, en. Leave it empty for the project's own.")
    )
    use_gold = BooleanField(msg("Show the model gold items as examples"), description=msg("Never the holdout."))

    def get_options(self) -> dict[str, Any]:
        return super().get_options() | {"languages": split_list(self.languages.data)}


class JudgeAuditForm(Form):
    version = SelectField(msg("Release"))
    file = FileField(
        msg("Saved verdicts"),
        [FileRequired(msg("Choose a file."))],
        description=msg("A run, or a table with the columns id and verdict. For pairs, add verdict_swapped."),
    )
    model = StringField(msg("The judge's model"), default="", description=msg("Needed if the file does not name it."))
    swapped_names = SelectField(
        msg("A swapped verdict names"),
        choices={"": msg("Not sure"), "answer": msg("The answer that won"), "position": msg("The position that won")},
        default="",
    )


@blueprint.get("/")
@requires(Permission.SCORE)
def list_tasks(project: str) -> ResponseReturnValue:
    judges = g.workspace.judges
    return render_template(
        "judges/index.html", page=judges.tasks(project, after=get_page_cursor()), endpoints=judges.choices(project)
    )


@blueprint.route("/run", methods=["GET", "POST"])
@requires(Permission.SCORE)
def start_judge_run(project: str) -> ResponseReturnValue:
    form = JudgeRunForm()
    form.version.choices = _get_version_choices(project)
    return _handle_task_form(project, LlmTaskKind.RUN, form)


@blueprint.route("/draft", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def start_generation(project: str) -> ResponseReturnValue:
    form = GenerationForm()
    form.clauses.choices = {
        clause.code: f"{clause.code} {clause.title}" for clause in g.workspace.policy.get(project).clauses
    }
    return _handle_task_form(project, LlmTaskKind.DRAFT, form)


@blueprint.route("/label", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def start_prelabeling(project: str) -> ResponseReturnValue:
    return _handle_task_form(project, LlmTaskKind.LABEL, PrelabelForm())


@blueprint.get("/<int:id>")
@requires(Permission.SCORE)
def show_task(project: str, id: int) -> ResponseReturnValue:
    return render_template("judges/show.html", task=g.workspace.judges.task(project, id))


@blueprint.post("/<int:id>/continue")
@requires(Permission.SCORE)
def resume_task(project: str, id: int) -> ResponseReturnValue:
    task = g.workspace.judges.task(project, id)
    return _start_task_job(project, task.kind, task.id, request.form.get("max_calls", type=int))


@blueprint.get("/<int:id>/run.jsonl")
@requires(Permission.SCORE)
def download_run(project: str, id: int) -> ResponseReturnValue:
    headers = {"Content-Disposition": f'attachment; filename="run-{id}.jsonl"'}
    return Response(g.workspace.judges.run_file(project, id), mimetype="application/jsonl", headers=headers)


@blueprint.route("/audit", methods=["GET", "POST"])
@requires(Permission.SCORE)
def upload_verdicts(project: str) -> ResponseReturnValue:
    form = JudgeAuditForm()
    form.version.choices = _get_version_choices(project)
    if form.validate_on_submit():
        with show_errors_on(form):
            file = store_upload(form.file.data)
            options = {name: form[name].data.strip() or None for name in ("version", "model", "swapped_names")}
            back_url = url_for(".upload_verdicts", project=project)
            title, success_url = msg("Auditing {name}", name=file.name), url_for(".show_audit", project=project)
            return start_job(
                "judges.audit_file", title, options | {"file": file.id}, success_url=success_url, back_url=back_url
            )
    return render_template("judges/upload.html", form=form), get_status_code(form)


@blueprint.get("/audited")
@requires(Permission.SCORE)
def show_audit(project: str) -> ResponseReturnValue:
    report = get_finished_job().result
    if report is None:  # an LLM task's job, whose result is on the task's page
        return redirect(url_for(".list_tasks", project=project), 303)
    return render_template("judges/audit_page.html", audit=report)


def _handle_task_form(project: str, kind: LlmTaskKind, form: LlmTaskForm) -> ResponseReturnValue:
    """Start the task if `form` is valid and confirmed; otherwise render the form, with a preview if it is valid."""
    judges, preview = g.workspace.judges, None
    form.endpoint.choices = {
        endpoint.name: f"{endpoint.name} ({endpoint.model}, {endpoint.host})" for endpoint in judges.choices(project)
    }
    if form.validate_on_submit():
        with show_errors_on(form):
            arguments, max_calls = (project, kind, form.endpoint.data, form.get_options()), form.max_calls.data
            if "start" in request.form:
                return _start_task_job(project, kind, judges.begin(*arguments, max_calls=max_calls), max_calls)
            preview = judges.preview(*arguments, max_calls=max_calls)
    holdout_status = g.workspace.runs.get_holdout_status(project) if kind is LlmTaskKind.RUN else None
    return render_template(
        "judges/start.html", kind=kind, form=form, preview=preview, holdout_status=holdout_status
    ), get_status_code(form)


def _start_task_job(project: str, kind: LlmTaskKind, task_id: int, max_calls: int | None) -> ResponseReturnValue:
    page_url = url_for(".show_task", project=project, id=task_id)
    return start_job(
        JOB_KIND, kind.caption, {"task": task_id, "max_calls": max_calls}, success_url=page_url, back_url=page_url
    )


def _get_version_choices(project: str) -> dict[str, str]:
    return {
        release.version: release.version
        for release in g.workspace.releases.list(project)
        if release.withdrawn_at is None
    }

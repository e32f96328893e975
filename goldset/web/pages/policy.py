"""Policy pages. Every member reads the policy, and the owner edits it."""

from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.file import FileField, FileRequired
from wtforms import BooleanField, IntegerField, StringField
from wtforms.widgets import HiddenInput

from goldset.domain.permissions import Permission
from goldset.domain.policy import Clause
from goldset.i18n import msg, nmsg
from goldset.request_context import g, requires
from goldset.web.context import get_referrer_path
from goldset.web.forms import (
    EditForm,
    Form,
    MultilineField,
    flash_errors,
    flash_message,
    get_page_cursor,
    get_status_code,
    show_errors_on,
)
from goldset.web.markdown import render_markdown
from goldset.web.pages.jobs import store_upload

blueprint = Blueprint("policy", __name__, url_prefix="/projects/<project>/policy")
blueprint.add_app_template_filter(render_markdown)

_MARKDOWN_HINT = msg("Markdown works here: **bold**, lists and tables.")


class ClauseForm(Form):
    code = StringField(msg("Code"), description=msg("Such as HEALTH-1. Annotations cite it, so it never changes."))
    title = StringField(msg("Title"))
    text = MultilineField(msg("Clause text"), description=_MARKDOWN_HINT, render_kw={"rows": 8})
    examples = MultilineField(
        msg("Examples"),
        description=msg("One on each line, such as: NG: Cures a cold overnight."),
        render_kw={"rows": 5},
    )
    version = IntegerField(widget=HiddenInput(), default=0)


class InstructionsForm(EditForm):
    text = MultilineField(
        msg("What annotators read before the clauses"), description=_MARKDOWN_HINT, render_kw={"rows": 12}
    )


class PolicyUploadForm(Form):
    file = FileField(msg("A Markdown file or a table"), [FileRequired(msg("Choose a file."))])
    retire_missing = BooleanField(msg("Retire the clauses that the file does not have"))


class PolicyImportConfirmForm(Form):
    file = StringField(default="", filters=[str])
    retire_missing = BooleanField()
    version = IntegerField(default=0)


@blueprint.get("")
@requires(Permission.ENTER)
def show_policy(project: str) -> ResponseReturnValue:
    policy = g.workspace.policy
    return render_template(
        "policy/index.html",
        policy=policy.get(project),
        retired=policy.retired(project),
        examples=policy.worked_examples(project),
        affected=policy.count_affected(project) if g.project.has_permission(Permission.REVIEW) else {},
    )


@blueprint.get("/clauses/<code>")
@requires(Permission.ENTER)
def show_clause(project: str, code: str) -> ResponseReturnValue:
    policy = g.workspace.policy
    versions = policy.versions(project, code)
    code = versions[0].clause.code
    affected_count = (
        policy.count_affected(project, code).get(code, 0) if g.project.has_permission(Permission.REVIEW) else 0
    )
    return render_template(
        "policy/clause.html",
        versions=versions,
        examples=[example for example in policy.worked_examples(project) if example.code == code],
        affected_count=affected_count,
        affected=policy.affected(project, code, after=get_page_cursor()) if affected_count else None,
    )


@blueprint.route("/new", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def add_clause(project: str) -> ResponseReturnValue:
    return _handle_clause_form(project, ClauseForm(), None)


@blueprint.route("/clauses/<code>/edit", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def edit_clause(project: str, code: str) -> ResponseReturnValue:
    clause = g.workspace.policy.versions(project, code)[0].clause
    form = ClauseForm(data={**vars(clause), "examples": "\n".join(clause.examples)})
    del form.code
    return _handle_clause_form(project, form, clause)


@blueprint.post("/clauses/<code>/retire")
@requires(Permission.DECIDE)
def retire_clause(project: str, code: str) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.policy.retire(project, code, version=request.form.get("version", type=int))
        flash_message(msg("Retired the clause {code}.", code=code))
    return redirect(url_for(".show_clause", project=project, code=code), 303)


@blueprint.post("/clauses/<code>/reopen")
@requires(Permission.DECIDE)
def reopen_affected_items(project: str, code: str) -> ResponseReturnValue:
    with flash_errors():
        count = g.workspace.policy.reopen_affected(project, code, version=request.form.get("version", type=int))
        flash_message(nmsg("Reopened {n:,} item for annotation.", "Reopened {n:,} items for annotation.", count))
    return redirect(url_for(".show_clause", project=project, code=code), 303)


@blueprint.post("/clauses/<code>/keep")
@requires(Permission.DECIDE)
def acknowledge_clause_change(project: str, code: str) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.policy.keep_affected(project, code, version=request.form.get("version", type=int))
        flash_message(msg("Kept the gold that rests on {code}.", code=code))
    return redirect(url_for(".show_clause", project=project, code=code), 303)


@blueprint.route("/instructions", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def edit_instructions(project: str) -> ResponseReturnValue:
    form = InstructionsForm(text=g.workspace.policy.get(project).instructions)
    if form.validate_on_submit():
        with show_errors_on(form):
            g.workspace.policy.write_instructions(project, form.text.data or "")
            return redirect(url_for(".show_policy", project=project), 303)
    return render_template("policy/instructions.html", form=form), get_status_code(form)


@blueprint.route("/import", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def upload_policy(project: str) -> ResponseReturnValue:
    form = PolicyUploadForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            form_data = {"file": store_upload(form.file.data).id, "retire_missing": form.retire_missing.data}
            return _render_import_preview(project, PolicyImportConfirmForm(formdata=None, data=form_data))
    return render_template("policy/import.html", form=form), get_status_code(form)


@blueprint.post("/import/confirm")
@requires(Permission.DECIDE)
def confirm_policy_import(project: str) -> ResponseReturnValue:
    form = PolicyImportConfirmForm()
    file = g.workspace.jobs.read(project, form.file.data or "")
    if form.validate():
        with show_errors_on(form):
            options: dict[str, Any] = {"retire_missing": form.retire_missing.data, "replaces": form.version.data}
            flash_message(g.workspace.policy.import_file(project, file, **options).summary)
            return redirect(url_for(".show_policy", project=project), 303)
    return _render_import_preview(project, form)


@blueprint.post("/examples")
@requires(Permission.DECIDE)
def publish_example(project: str) -> ResponseReturnValue:
    code = request.form.get("code", "")
    with flash_errors():
        g.workspace.policy.publish(project, request.args.get("id", ""), code)
        flash_message(msg("Published the item as a worked example of {code}.", code=code))
    return redirect(get_referrer_path(url_for(".show_policy", project=project)), 303)


@blueprint.post("/examples/remove")
@requires(Permission.DECIDE)
def unpublish_example(project: str) -> ResponseReturnValue:
    code = request.form.get("code", "")
    with flash_errors():
        g.workspace.policy.unpublish(project, request.args.get("id", ""), code)
        flash_message(msg("Stopped showing the item as a worked example of {code}.", code=code))
    return redirect(get_referrer_path(url_for(".show_policy", project=project)), 303)


def _render_import_preview(project: str, form: PolicyImportConfirmForm) -> ResponseReturnValue:
    file = g.workspace.jobs.read(project, form.file.data or "")
    preview = g.workspace.policy.preview_file(project, file, retire_missing=form.retire_missing.data)
    return render_template("policy/preview.html", form=form, file=file.name, preview=preview), get_status_code(form)


def _handle_clause_form(project: str, form: ClauseForm, old_clause: Clause | None) -> ResponseReturnValue:
    """Save a valid `form` as a new clause or as a new version of `old_clause`; otherwise render it."""
    if form.validate_on_submit():
        with show_errors_on(form):
            clause = g.workspace.policy.write(
                project,
                old_clause.code if old_clause else form.code.data or "",
                title=form.title.data or "",
                text=form.text.data or "",
                examples=[form.examples.data or ""],
                replaces=form.version.data,
            )
            flash_message(msg("Saved version {version} of {code}.", version=clause.version, code=clause.code))
            next_url = (
                url_for(".show_clause", project=project, code=clause.code)
                if old_clause
                else url_for(".show_policy", project=project)
            )
            return redirect(next_url, 303)
    return render_template("policy/edit.html", form=form, old_clause=old_clause), get_status_code(form)

"""Planning pages (target distribution, selection of items to annotate) and silver audit pages."""

from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.file import FileField, FileRequired
from wtforms import FieldList, FloatField, IntegerField, RadioField, StringField
from wtforms.validators import InputRequired

from goldset.domain.distribution import PRESETS, DistributionPreset
from goldset.domain.permissions import Permission
from goldset.domain.text import split_list
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.request_context import g, requires
from goldset.services.silver_audits import DEFAULT_ERROR_LIMIT
from goldset.web.forms import (
    EditForm,
    Form,
    build_choices,
    flash_errors,
    flash_message,
    get_status_code,
    show_errors_on,
)
from goldset.web.pages.jobs import get_finished_job, start_job, store_upload

plans_blueprint = Blueprint("plans", __name__, url_prefix="/projects/<project>/plan")


class TargetForm(EditForm):
    target_size = IntegerField(msg("Target size"), [InputRequired()], description=msg("Most sets start at 100 to 300."))
    mix = RadioField(msg("Target distribution"), choices=build_choices(DistributionPreset))
    own_mix = FieldList(IntegerField(msg("Custom")), max_entries=8)


class ItemSelectionForm(Form):
    file = FileField(msg("A file of items with models' scores"), [FileRequired(msg("Choose a file to import."))])
    count = IntegerField(msg("Number of items to select"), [InputRequired()], default=100)
    threshold = FloatField(msg("Threshold"), [InputRequired()], default=0.5)
    scores = StringField(
        msg("Columns of scores"),
        default="",
        description=msg("One for each model, with commas between. Leave this empty if their headings say “score”."),
    )


@plans_blueprint.get("/")
@requires(Permission.REVIEW)
def show_plan(project: str) -> ResponseReturnValue:
    return _render_plan_page(project, _build_target_form())


@plans_blueprint.post("/")
@requires(Permission.MANAGE)
def update_target(project: str) -> ResponseReturnValue:
    form = _build_target_form()
    if form.validate():
        with show_errors_on(form):
            changes: dict[str, Any] = {"target_size": form.target_size.data, "mix": form.mix.data}
            if form.mix.data == DistributionPreset.OWN:
                changes["own_mix"] = form.own_mix.data
            g.workspace.projects.change_settings(project, **changes)
            flash_message(msg("Saved."))
            return redirect(url_for(".show_plan", project=project), 303)
    return _render_plan_page(project, form)


@plans_blueprint.route("/pick", methods=["GET", "POST"])
@requires(Permission.DECIDE)
def select_items(project: str) -> ResponseReturnValue:
    form, page_url = ItemSelectionForm(), url_for(".select_items", project=project)
    if form.validate_on_submit():
        with show_errors_on(form):
            options = {
                "count": form.count.data,
                "threshold": form.threshold.data,
                "scores": split_list(form.scores.data),
            }
            file_arguments = {"file": store_upload(form.file.data).id, "items_before": g.project.item_count}
            return start_job(
                "plans.pick",
                msg("Selecting items to annotate"),
                file_arguments | options,
                success_url=page_url,
                back_url=page_url,
            )
    result = get_finished_job().result if "job" in request.args else None
    return render_template("plans/select_items.html", form=form, result=result), get_status_code(form)


def _build_target_form() -> TargetForm:
    settings = g.project.settings
    own_mix = settings.own_mix or [bound for bounds in settings.target_mix.percents.values() for bound in bounds]
    return TargetForm(target_size=settings.target_size, mix=settings.mix, own_mix=own_mix)


def _render_plan_page(project: str, form: TargetForm) -> ResponseReturnValue:
    while len(form.own_mix) < 8:
        form.own_mix.append_entry()
    page = render_template("plans/index.html", plan=g.workspace.plans.get(project), form=form, presets=PRESETS)
    return page, get_status_code(form)


audits_blueprint = Blueprint("audits", __name__, url_prefix="/projects/<project>/audits")


@audits_blueprint.get("/")
@requires(Permission.REVIEW)
def list_batches(project: str) -> ResponseReturnValue:
    audits, limit = g.workspace.audits, _parse_error_limit(request.args.get("percent"))
    batches = audits.list(project)
    sampling_plans = {
        batch.id: audits.terms(project, batch.id, limit=limit)
        for batch in batches
        if batch.labelled and batch.audit is None
    }
    return render_template(
        "audits/index.html", batches=batches, sampling_plans=sampling_plans, percent=round(limit * 100, 6)
    )


@audits_blueprint.post("/<int:batch>/start")
@requires(Permission.DECIDE)
def start_audit(project: str, batch: int) -> ResponseReturnValue:
    """Start an audit, or recalculate its sampling plan. Both buttons post here, so both receive the typed limit."""
    audits, valid_percent = g.workspace.audits, None
    with flash_errors():
        percent = request.form.get("percent", request.args.get("percent"))
        limit = _parse_error_limit(percent)
        audits.terms(project, batch, limit=limit)  # validates the limit, which the next page then shows
        valid_percent = percent
        if "recalculate" not in request.form:
            audits.start(project, batch, limit=limit, errors=request.form.get("errors", type=int))
            flash_message(msg("The sample is drawn. It is first in the annotation queue."))
    return redirect(url_for(".list_batches", project=project, percent=valid_percent), 303)


@audits_blueprint.post("/<int:batch>/promote")
@requires(Permission.DECIDE)
def promote_batch(project: str, batch: int) -> ResponseReturnValue:
    return _start_batch_job("audits.promote", msg("Promoting the batch"), project, batch)


@audits_blueprint.post("/<int:batch>/review")
@requires(Permission.DECIDE)
def send_to_full_review(project: str, batch: int) -> ResponseReturnValue:
    return _start_batch_job("audits.review_all", msg("Sending the batch to full review"), project, batch)


def _start_batch_job(kind: str, title: str, project: str, batch: int) -> ResponseReturnValue:
    page_url = url_for(".list_batches", project=project)
    return start_job(kind, title, {"batch": min(batch, 2**53)}, success_url=page_url, back_url=page_url)


def _parse_error_limit(percent: str | None) -> float:
    """Convert a percentage to a proportion. Return the default error limit for None."""
    try:
        return DEFAULT_ERROR_LIMIT if percent is None else round(float(percent) / 100, 8)
    except ValueError:
        raise InvalidInputError(
            msg("The error limit must be a number; got {value!r}.", value=(percent or "")[:100]), field="limit"
        ) from None

"""Run pages: upload, leaderboard, report, comparison, drift and suspected gold label errors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from flask import Blueprint, Response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.file import FileField, FileRequired
from wtforms import Field, FloatField, SelectField, StringField
from wtforms.validators import Optional

from goldset.datasets.downloads import build_download_headers
from goldset.domain import metrics
from goldset.domain.enums import Split, SubmissionStatus
from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.domain.text import describe_invalid_choice, split_list
from goldset.errors import InvalidInputError
from goldset.i18n import current_language, msg
from goldset.request_context import g, requires
from goldset.scoring.options import ScoringOptions, list_options, parse_label_map
from goldset.web.forms import (
    Form,
    MultilineField,
    build_choices,
    flash_errors,
    flash_message,
    get_page_cursor,
    get_status_code,
    show_errors_on,
)
from goldset.web.pages.jobs import get_finished_job, start_job, store_upload
lazy from goldset.scoring.rendering import render_mistakes_csv
lazy from goldset.tabular.reader import Upload, read_table


def make_option_field(name: str, label: str, **attributes: Any) -> Field:
    """Return the form field for the scoring option `name`, of the class that suits the option's declared type."""
    spec = list_options(ScoringOptions)[name]
    if spec.is_column:
        return SelectField(label, default="", **attributes)
    if spec.container is Mapping:
        return MultilineField(label, **attributes)
    if spec.value_type is float:
        return FloatField(label, [Optional()], **attributes)
    return StringField(label, **attributes)


def make_split_field() -> SelectField:
    """Return the split field. It defaults to `public`, so the page of a release without a holdout can omit it."""
    return SelectField(msg("Items to score"), choices=build_choices(Split), default=Split.PUBLIC.value)


class RunUploadForm(Form):
    file = FileField(
        msg("The model's predictions"),
        [FileRequired(msg("Choose a file of predictions."))],
        description=msg("A table with ids and predictions or scores, a TREC run, or a service's saved responses."),
    )
    name = make_option_field("name", msg("Name of the run"), description=msg("Leave it empty to use the file's name."))
    split = make_split_field()


class PredictionColumnsForm(Form):
    """The options for reading a predictions file."""

    name = make_option_field("name", msg("Name of the run"))
    split = make_split_field()
    id = make_option_field("id", msg("Column of ids"))
    prediction = make_option_field("prediction", msg("Column of predictions"))
    score = make_option_field("score", msg("Column of scores"))
    group = make_option_field("group", msg("Column of queries"))
    map = make_option_field("map", msg("The model's own labels"), description=msg("One to a line, such as unsafe=NG."))
    threshold = make_option_field(
        "threshold", msg("Threshold"), description=msg("Leave it empty to use the model's labels, or 0.5.")
    )
    clause_columns = StringField(msg("Clause columns"), description=msg("Column names, separated by commas."))
    attribute = make_option_field("attribute", msg("Perspective attribute"))

    def set_column_choices(self, header: Sequence[str]) -> None:
        for name, spec in list_options(ScoringOptions).items():
            if spec.is_column and name in self and isinstance(self[name], SelectField):
                self[name].choices = {"": msg("Detect from the header"), **{column: column for column in header}}

    def get_options(self) -> dict[str, Any]:
        options = {field.name: field.data for field in self if field.data not in (None, "")}
        if "clause_columns" in options:
            options["clause_columns"] = split_list(options["clause_columns"])
        return options | {"map": parse_label_map(options.get("map", "").splitlines())}


class ReportOptionsForm(Form):
    live = FloatField(msg("Prevalence in production (%)"), [Optional()])
    aim = SelectField(
        msg("Objective"),
        default="mcc",
        choices={
            "mcc": msg("The best balance (MCC)"),
            "f1": "F1",
            "f2": msg("Fewer misses (F2)"),
            "f0.5": msg("Fewer false alarms (F0.5)"),
            "recall": msg("A recall of at least the limit"),
            "fpr": msg("A false alarm rate within the limit"),
            "cost": msg("Lowest cost"),
        },
    )
    limit = FloatField(msg("Limit (%)"), [Optional()])
    miss_cost = make_option_field("miss_cost", msg("Cost of a miss"))
    false_alarm_cost = make_option_field("false_alarm_cost", msg("Cost of a false alarm"))
    gates = make_option_field(
        "gates",
        msg("Gates, separated by commas"),
        render_kw={"placeholder": "recall>=0.9, trap.fpr<=0.1", "lang": "en"},
    )

    def get_options(self) -> dict[str, Any]:
        objective, limit = self.aim.data, self.limit.data
        if objective in ("recall", "fpr") and (limit is None or not 0 <= limit <= 100):
            raise InvalidInputError(
                msg("The limit must be between 0 and 100; got {value}.", value="-" if limit is None else limit),
                field="limit",
            )
        return {
            "pick": {"mcc": None, "recall": f"recall>={limit}%", "fpr": f"fpr<={limit}%"}.get(objective, objective),
            "live_rate": None if self.live.data is None else self.live.data / 100,
            "miss_cost": self.miss_cost.data,
            "false_alarm_cost": self.false_alarm_cost.data,
            "gates": split_list(self.gates.data),
        }


blueprint = Blueprint("runs", __name__, url_prefix="/projects/<project>/runs")

_HISTORY_PAGE_SIZE = 30
# Within these limits a run is scored in the request, so that an error appears beside the options that correct it.
_MAX_INLINE_BYTES, _MAX_INLINE_ITEMS = 2_000_000, 20_000


@blueprint.context_processor
def _build_template_context() -> dict[str, Any]:
    return {**metrics.TEMPLATE_FUNCTIONS, "is_online": True, "is_withdrawn": False, "is_selectable": False}


@blueprint.get("/")
@requires(Permission.SCORE)
def list_runs(project: str) -> ResponseReturnValue:
    split = Split.HOLDOUT if "holdout" in request.args else Split.PUBLIC
    return _render_leaderboard(project, request.args.get("version"), RunUploadForm(split=split.value))


@blueprint.post("/upload")
@requires(Permission.SCORE)
def upload_run(project: str) -> ResponseReturnValue:
    version, form = request.args.get("version", ""), RunUploadForm()
    if not form.validate_on_submit():
        return _render_leaderboard(project, version, form)
    columns_form = PredictionColumnsForm(formdata=None, name=form.name.data, split=form.split.data)
    return _handle_columns_form(project, version, store_upload(form.file.data).id, columns_form)


@blueprint.route("/columns", methods=["GET", "POST"])
@requires(Permission.SCORE)
def select_columns(project: str) -> ResponseReturnValue:
    return _handle_columns_form(
        project, request.args.get("version", ""), request.args.get("file", ""), PredictionColumnsForm()
    )


@blueprint.get("/added")
@requires(Permission.SCORE)
def redirect_to_added_runs(project: str) -> ResponseReturnValue:
    return _redirect_to_runs(project, get_finished_job().result["runs"])


@blueprint.get("/<int:run>")
@requires(Permission.SCORE)
def show_run(project: str, run: int) -> ResponseReturnValue:
    stored_run, form, download_format = (
        g.workspace.runs.get(project, run),
        ReportOptionsForm(request.args),
        request.args.get("format"),
    )
    report, mistake_limit = None, {"html": 1000, "md": 0, "csv": None}.get(download_format or "", 10)
    # The owner's page lists holdout mistakes. A download may be shared, so it lists them only on request.
    with_holdout = (
        request.args.get("with_holdout") == "1" if download_format else g.project.has_permission(Permission.REVIEW)
    )
    load_report = partial(g.workspace.runs.report, project, run, mistakes=mistake_limit, with_holdout=with_holdout)
    if form.validate():
        with show_errors_on(form):
            report = load_report(**form.get_options())
    if report is None:
        report = load_report()
    query = {name: value for name, value in request.args.items() if name in form and value}
    download = _build_download_response(report, stored_run.name)
    other_split_run = None if stored_run.other_part is None else g.workspace.runs.get(project, stored_run.other_part)
    submission = (report if stored_run.holdout or other_split_run is None else other_split_run.report).submission
    return download or (
        render_template("runs/show.html", run=stored_run, report=report, form=form, query=query, submission=submission),
        get_status_code(form),
    )


@blueprint.get("/<int:run>/items")
@requires(Permission.SCORE)
def list_run_items(project: str, run: int) -> ResponseReturnValue:
    parameter_types = {"gold": int, "predicted": int, "beats": int, "threshold": float, "column": str}
    filters: dict[str, Any] = {
        name: request.args.get(name, type=parameter_type) for name, parameter_type in parameter_types.items()
    }
    filters |= {name: name in request.args for name in ("by_label", "counted")}
    filters |= {"show": request.args.get("show", "mistakes"), "value": request.args.get("value", "")}
    listing = g.workspace.runs.items(project, run, start=get_page_cursor() or 0, **filters)
    return render_template("runs/items.html", run=g.workspace.runs.get(project, run), listing=listing, filters=filters)


@blueprint.post("/<int:run>/remove")
@requires(Permission.SCORE)
def remove_run(project: str, run: int) -> ResponseReturnValue:
    g.workspace.runs.remove(project, run)
    flash_message(msg("The run was removed."))
    return redirect(url_for(".list_runs", project=project), 303)


@blueprint.post("/<int:run>/decide")
@requires(Permission.MANAGE)
def decide_submission(project: str, run: int) -> ResponseReturnValue:
    with flash_errors():
        result = request.form.get("result", "")
        if result not in (results := (SubmissionStatus.PASSED, SubmissionStatus.FAILED)):
            raise InvalidInputError(describe_invalid_choice(result, results), field="result")
        g.workspace.runs.decide(project, run, passed=result == SubmissionStatus.PASSED)
    return redirect(url_for(".show_run", project=project, run=run), 303)


@blueprint.post("/<int:run>/publish")
@requires(Permission.MANAGE)
def publish_metrics(project: str, run: int) -> ResponseReturnValue:
    g.workspace.runs.publish(project, run, published=request.form.get("published") == "1")
    return redirect(url_for(".show_run", project=project, run=run), 303)


@blueprint.get("/compare")
@requires(Permission.SCORE)
def compare_runs(project: str) -> ResponseReturnValue:
    with flash_errors():
        comparison = g.workspace.runs.compare_stored(project, request.args.getlist("run", type=int))
        return _render_comparison(comparison, msg("Comparison of runs"), "runs/comparison.html")
    return redirect(url_for(".list_runs", project=project), 303)


@blueprint.get("/drift")
@requires(Permission.SCORE)
def show_drift(project: str) -> ResponseReturnValue:
    with flash_errors():
        report = g.workspace.runs.drift(project, *(request.args.get(name, 0, type=int) for name in ("before", "after")))
        return _render_comparison(report, msg("Score drift: model or gold"), "runs/drift.html")
    return redirect(url_for(".list_runs", project=project), 303)


@blueprint.get("/suspects")
@requires(Permission.REVIEW)
def list_suspects(project: str) -> ResponseReturnValue:
    version = request.args.get("version", "")
    report = g.workspace.runs.suspects(project, version, start=get_page_cursor() or 0)
    return render_template("runs/suspects.html", suspects=report, version=version)


def _render_leaderboard(project: str, version: str | None, form: RunUploadForm) -> ResponseReturnValue:
    releases = g.workspace.releases.list(project)
    release = g.workspace.releases.get(project, version) if version else next(iter(releases), None)
    is_holdout, leaderboard = "holdout" in request.args, None
    if release and not release.withdrawn_at:
        leaderboard = g.workspace.runs.leaderboard(project, release.version, holdout=is_holdout)
        if leaderboard is not None and (download := _build_download_response(leaderboard, release.name)):
            return download
    history = g.workspace.runs.list(project, after=get_page_cursor(), limit=_HISTORY_PAGE_SIZE + 1)
    values = {
        "history": history[:_HISTORY_PAGE_SIZE],
        "has_more": len(history) > _HISTORY_PAGE_SIZE,
        "is_holdout": is_holdout,
        "form": form,
    }
    values["holdout_status"] = _get_holdout_status(project, release)
    return render_template(
        "runs/index.html", releases=releases, release=release, result=leaderboard, **values
    ), get_status_code(form)


def _handle_columns_form(project: str, version: str, file_id: str, form: PredictionColumnsForm) -> ResponseReturnValue:
    """Score the upload if `form` is valid and the file can be read; otherwise render the column selection page."""
    file, release = g.workspace.jobs.file(project, file_id), g.workspace.releases.get(project, version)
    is_inline = file.size <= _MAX_INLINE_BYTES and release.items <= _MAX_INLINE_ITEMS
    rows = _read_preview_rows(project, file_id)
    form.set_column_choices(list(rows[0]) if rows else [])
    if not get_task_type(g.project.kind).is_ranking:
        del form.group
    if not release.holdout:
        del form.split
    if request.method == "POST" and form.validate():
        with show_errors_on(form):
            options = form.get_options()
            if is_inline:
                stored_runs = g.workspace.runs.add_all(
                    project, version, g.workspace.jobs.read(project, file_id), **options
                )
                return _redirect_to_runs(project, [run.id for run in stored_runs])
            back_url = url_for(".select_columns", project=project, version=version, file=file_id)
            arguments = {"version": version, "file": file_id, "options": options}
            title, success_url = (
                msg("Scoring {name}", name=file.name),
                url_for(".redirect_to_added_runs", project=project),
            )
            return start_job("runs.add_file", title, arguments, success_url=success_url, back_url=back_url)
    values = {"file": file, "version": version, "rows": rows, "holdout_status": _get_holdout_status(project, release)}
    return render_template("runs/columns.html", form=form, **values), get_status_code(form)


def _get_holdout_status(project: str, release: Any) -> Any:
    """Return None if `release` has no holdout."""
    return g.workspace.runs.get_holdout_status(project) if release is not None and release.holdout else None


def _read_preview_rows(project: str, file_id: str) -> list[dict[str, str]]:
    """Return the upload's first rows, or [] if it is not a table. Only the start of a large text file is read."""
    file = g.workspace.jobs.file(project, file_id)
    data = next(g.workspace.jobs.stream(project, file_id), b"")
    if file.size > _MAX_INLINE_BYTES and not data.startswith((b"PK", b"PAR1", b"\x1f\x8b")):
        data = data[: data.rfind(b"\n", 0, 100_000) + 1]
    else:
        data = g.workspace.jobs.read(project, file_id).data
    with suppress(InvalidInputError):
        table = read_table(Upload(file.name, data))
        return list(islice(table.iter_rows(*table.header[:60]), 3))
    return []


def _redirect_to_runs(project: str, run_ids: list[int]) -> ResponseReturnValue:
    """Redirect to the report of one run, or to the comparison of several."""
    first_run = g.workspace.runs.get(project, run_ids[0])
    if len(set(run_ids)) > 1 and first_run.report.sealed:  # engineers cannot compare holdout runs
        return redirect(url_for(".list_runs", project=project, version=first_run.version, holdout=1), 303)
    comparison_url = url_for(".compare_runs", project=project, run=run_ids)
    return redirect(
        comparison_url if len(set(run_ids)) > 1 else url_for(".show_run", project=project, run=run_ids[0]), 303
    )


def _render_comparison(result: Any, title: str, body_template: str) -> ResponseReturnValue:
    download_url = f"{request.script_root}{request.full_path}&format=html"
    download = _build_download_response(result, result.gold.name)
    return download or render_template(
        "runs/comparison_page.html", result=result, title=title, body_template=body_template, download_url=download_url
    )


def _build_download_response(result: Any, name: str) -> Response | None:
    """Return `result` as a file in the format that the `format` query parameter names, or None if it names none."""
    download_format, language = request.args.get("format"), current_language.get()
    if download_format == "csv" and hasattr(result, "mistakes"):
        data = render_mistakes_csv(result)
    elif download_format in ("html", "md"):
        data = (result.to_html if download_format == "html" else result.to_markdown)(language).encode()
    else:
        return None
    return Response(data, headers=build_download_headers(f"{name}.{download_format}", len(data)))

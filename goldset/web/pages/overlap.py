"""Contamination scan pages and duplicate detection pages."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.file import FileRequired, MultipleFileField
from wtforms import SelectField

from goldset.domain import limits
from goldset.domain.permissions import Permission
from goldset.i18n import msg
from goldset.overlap.result import ScanFindingKind
from goldset.overlap.text_diff import DEFAULT_SIMILARITY, MIN_SIMILARITY
from goldset.request_context import g, requires
from goldset.web.forms import Form, flash_errors, flash_message, get_page_cursor, get_status_code, show_errors_on
from goldset.web.pages.jobs import get_finished_job, start_job, store_upload

contamination_blueprint = Blueprint("contamination", __name__, url_prefix="/projects/<project>/contamination")


class ScanForm(Form):
    version = SelectField(msg("Release"))
    files = MultipleFileField(
        msg("Training data or prompts"),
        [FileRequired(msg("Choose at least one file to scan."))],
        description=msg(
            "Text, JSONL, CSV or Parquet, plain, gzip or zstd, up to {n} MB in all.", n=limits.UPLOAD_BYTES // 10**6
        ),
    )


@contamination_blueprint.route("/", methods=["GET", "POST"])
@requires(Permission.SCORE)
def list_scans(project: str) -> ResponseReturnValue:
    versions = [release.version for release in g.workspace.releases.list(project) if not release.withdrawn_at]
    form = ScanForm(version=request.args.get("version"))
    form.version.choices = {version: version for version in versions}
    if form.validate_on_submit():
        with show_errors_on(form):
            arguments = {"version": form.version.data, "files": [store_upload(file).id for file in form.files.data]}
            title = msg("Scanning a corpus for {name}", name=f"{project}@{form.version.data}")
            success_url, back_url = (
                url_for(".redirect_to_scan", project=project),
                url_for(".list_scans", project=project),
            )
            return start_job("scans.scan", title, arguments, success_url=success_url, back_url=back_url)
    scans = g.workspace.scans.list(project, after=get_page_cursor())
    return render_template("contamination/index.html", form=form, versions=versions, scans=scans), get_status_code(form)


@contamination_blueprint.get("/done")
@requires(Permission.SCORE)
def redirect_to_scan(project: str) -> ResponseReturnValue:
    return redirect(url_for(".show_scan", project=project, id=get_finished_job().result["scan"]))


@contamination_blueprint.get("/<int:id>")
@requires(Permission.SCORE)
def show_scan(project: str, id: int) -> ResponseReturnValue:
    scan = g.workspace.scans.get(project, id)
    counts_by_kind = {kind: count for kind in ScanFindingKind if (count := getattr(scan.counts, kind))}
    kind = next(
        (candidate for candidate in counts_by_kind if candidate == request.args.get("list")),
        next(iter(counts_by_kind), ScanFindingKind.CONTAMINATED),
    )
    findings = g.workspace.scans.findings(project, id, kind, after=get_page_cursor())
    return render_template(
        "contamination/show.html", scan=scan, counts_by_kind=counts_by_kind, kind=kind, findings=findings
    )


@contamination_blueprint.post("/<int:id>/discard")
@requires(Permission.MANAGE)
def discard_scan(project: str, id: int) -> ResponseReturnValue:
    g.workspace.scans.discard(project, id)
    flash_message(msg("The scan was discarded."))
    return redirect(url_for(".list_scans", project=project), 303)


duplicates_blueprint = Blueprint("duplicates", __name__, url_prefix="/projects/<project>/duplicates")

SIMILARITY_CHOICES = {
    1.0: msg("Exact duplicates only"),
    0.85: msg("Very similar (85%)"),
    DEFAULT_SIMILARITY: msg("A word or two apart (70%)"),
    MIN_SIMILARITY: msg("Partly similar (50%)"),
}


@duplicates_blueprint.get("/")
@requires(Permission.REVIEW)
def list_duplicates(project: str) -> ResponseReturnValue:
    intended, search = "intended" in request.args, g.workspace.duplicates.latest(project)
    return render_template(
        "duplicates/index.html",
        search=search,
        pairs=g.workspace.duplicates.list(project, intended=intended, after=get_page_cursor()),
        intended=intended,
        after=get_page_cursor(),
        thresholds=SIMILARITY_CHOICES,
        threshold=search.threshold if search and search.threshold in SIMILARITY_CHOICES else DEFAULT_SIMILARITY,
    )


@duplicates_blueprint.post("/")
@requires(Permission.REVIEW)
def find_duplicates(project: str) -> ResponseReturnValue:
    threshold, page_url = request.form.get("threshold", type=float), url_for(".list_duplicates", project=project)
    arguments = {"threshold": threshold if threshold in SIMILARITY_CHOICES else DEFAULT_SIMILARITY}
    return start_job("duplicates.find", msg("Finding duplicates"), arguments, success_url=page_url, back_url=page_url)


@duplicates_blueprint.post("/mark")
@requires(Permission.DECIDE)
def mark_pair(project: str) -> ResponseReturnValue:
    first, second, intended = request.form.get("first", ""), request.form.get("second", ""), "undo" not in request.form
    with flash_errors():
        g.workspace.duplicates.mark(project, first, second, intended=intended)
        flash_message(
            msg("Marked a pair of duplicates as intended.")
            if intended
            else msg("A pair is no longer marked as intended.")
        )
    return redirect(
        url_for(".list_duplicates", project=project, after=get_page_cursor(), intended=None if intended else 1), 303
    )

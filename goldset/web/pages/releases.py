"""Release pages: create, show, compare and download.

`-` is not a valid version, so pages that belong to no release are routed under it.
"""

from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from wtforms import BooleanField, FloatField, IntegerField, RadioField, SelectField, StringField
from wtforms.validators import Optional, ValidationError

from goldset.domain.permissions import Permission
from goldset.domain.releases import (
    TABLE_FORMATS,
    TABLE_FORMATS_ONLY_MESSAGE,
    ExportContent,
    ExportFormat,
    get_export_permission,
    suggest_next_version,
)
from goldset.i18n import msg
from goldset.jobs.queue import make_job_not_found_error
from goldset.request_context import g, requires
from goldset.services.paging import PAGE_SIZE
from goldset.web.forms import (
    Form,
    MultilineField,
    build_choices,
    flash_message,
    get_page_cursor,
    get_status_code,
    show_errors_on,
)
from goldset.web.pages.jobs import get_finished_job, start_job

blueprint = Blueprint("releases", __name__, url_prefix="/projects/<project>/releases")

# Up to this many items, creation and comparison run in the request; above it, in a job.
MAX_INLINE_ITEMS = 20_000


class ReleaseForm(Form):
    version = StringField(msg("Version"), default="", description=msg("Such as v1 or 2027-01. It can never be reused."))
    note = MultilineField(
        msg("Note"), default="", description=msg("What changed since the last release. Engineers read it.")
    )
    skip_unsettled = BooleanField(
        msg("Release without the unsettled items"),
        description=msg("The release records how many were omitted."),
    )
    sample = IntegerField(
        msg("Sample size"),
        [Optional()],
        description=msg("Draw this many gold items to the target distribution. Leave it empty to release them all."),
    )
    holdout = FloatField(
        msg("Private holdout (%)"),
        [Optional()],
        description=msg(
            "Engineers get these items' inputs, and never their gold labels. An item stays in the same split in "
            "later releases."
        ),
    )
    seed = IntegerField(msg("Seed"), [Optional()], default=0, description=msg("The same seed draws the same items."))


class ReleaseDownloadForm(Form):
    content = RadioField(
        msg("Contents"),
        default=ExportContent.ITEMS.value,
        choices=build_choices([ExportContent.ITEMS, ExportContent.INPUTS, ExportContent.ANNOTATIONS]),
    )
    format = SelectField(
        msg("Format"),
        default=ExportFormat.ZIP.value,
        choices=build_choices(member for member in ExportFormat if member is not ExportFormat.DIRECTORY),
    )
    with_holdout = BooleanField(
        msg("Include the holdout"),
        description=msg(
            "Without it, the file has the public items and a hash of its own. "
            "Only the gold owner can include more of the holdout than its inputs."
        ),
    )

    def get_permission(self) -> Permission:
        return get_export_permission(self.content.data, with_holdout=self.with_holdout.data)

    def validate_with_holdout(self, field: BooleanField) -> None:
        if not g.project.has_permission(self.get_permission()):
            raise ValidationError(msg("An engineer can export only the holdout's inputs."))

    def validate_format(self, field: SelectField) -> None:
        if self.content.data == ExportContent.ANNOTATIONS and field.data not in TABLE_FORMATS:
            raise ValidationError(TABLE_FORMATS_ONLY_MESSAGE)


class AnnotationDownloadForm(ReleaseDownloadForm):
    content = RadioField(
        msg("Contents"),
        default=ExportContent.ANNOTATIONS.value,
        choices=build_choices([ExportContent.ANNOTATIONS, ExportContent.HISTORY]),
    )
    format = SelectField(msg("Format"), default=ExportFormat.CSV.value, choices=build_choices(TABLE_FORMATS))


@blueprint.get("/")
@requires(Permission.INSPECT)
def list_releases(project: str) -> ResponseReturnValue:
    return render_template("releases/index.html", releases=g.workspace.releases.list(project))


@blueprint.route("/-/new", methods=["GET", "POST"])
@requires(Permission.RELEASE)
def create_release(project: str) -> ResponseReturnValue:
    releases = g.workspace.releases
    previous_releases = releases.list(project)
    form = ReleaseForm(version=suggest_next_version([release.version for release in previous_releases]))
    if form.validate_on_submit():
        with show_errors_on(form):
            return _create_release(project, form)
    page = render_template(
        "releases/create.html",
        form=form,
        readiness=releases.readiness(project),
        status=g.workspace.projects.status(project),
        previous_releases=previous_releases,
    )
    return page, get_status_code(form)


@blueprint.get("/<version>")
@requires(Permission.INSPECT)
def show_release(project: str, version: str) -> ResponseReturnValue:
    return _render_release_page(project, version, ReleaseDownloadForm())


@blueprint.get("/<version>/items")
@requires(Permission.EXPORT)
def list_release_items(project: str, version: str) -> ResponseReturnValue:
    filters = {name: request.args[name] for name in ("gold", "category", "origin", "holdout") if request.args.get(name)}
    release = g.workspace.releases.get(project, version)
    page = g.workspace.releases.items(project, version, filters, after=get_page_cursor())
    return render_template("releases/items.html", release=release, item_page=page, filters=filters)


@blueprint.post("/<version>/download")
@requires(Permission.EXPORT)
def download_release(project: str, version: str) -> ResponseReturnValue:
    release, form = g.workspace.releases.get(project, version), ReleaseDownloadForm()
    if not form.validate_on_submit():
        return _render_release_page(project, version, form)
    return _start_download_job(
        release.name, release.version, form, url_for(".show_release", project=project, version=release.version)
    )


@blueprint.route("/-/annotations", methods=["GET", "POST"])
@requires(Permission.REVIEW)
def download_annotations(project: str) -> ResponseReturnValue:
    form = AnnotationDownloadForm()
    if form.validate_on_submit():
        return _start_download_job(g.project.name, None, form, url_for(".download_annotations", project=project))
    has_holdout = any(release.holdout for release in g.workspace.releases.list(project))
    return render_template("releases/annotations.html", form=form, has_holdout=has_holdout), get_status_code(form)


@blueprint.route("/-/diff", methods=["GET", "POST"])
@requires(Permission.EXPORT)
def compare_releases(project: str) -> ResponseReturnValue:
    releases = g.workspace.releases
    old_release, new_release = (releases.get(project, request.args.get(side, "")) for side in ("before", "to"))
    versions = {"before": old_release.version, "after": new_release.version}
    if request.method == "POST":
        page_url = url_for(".compare_releases", project=project, before=old_release.version, to=new_release.version)
        title = msg("Comparing {before} with {after}", **versions)
        permission = (
            Permission.REVIEW
            if (old_release.holdout or new_release.holdout) and g.project.has_permission(Permission.REVIEW)
            else None
        )
        back_url = url_for(".list_releases", project=project)
        return start_job(
            "releases.compare", title, versions, success_url=page_url, back_url=back_url, permission=permission
        )
    summary = None
    if "job" in request.args:
        if (job := get_finished_job()).arguments != versions:
            raise make_job_not_found_error()
        summary = job.result
    elif max(old_release.items, new_release.items) <= MAX_INLINE_ITEMS:
        summary = releases.compare(project, **versions)
    change_page = _get_change_page(project, versions, summary) if summary else {}
    return render_template(
        "releases/diff.html", old_release=old_release, new_release=new_release, summary=summary, **change_page
    )


def _create_release(project: str, form: ReleaseForm) -> ResponseReturnValue:
    """Create the release within the request if the project is small, else in a job."""
    options = {name: form[name].data for name in ("note", "skip_unsettled", "sample")}
    options |= {"holdout": form.holdout.data / 100 if form.holdout.data else None, "seed": form.seed.data or 0}
    if g.project.item_count <= MAX_INLINE_ITEMS:
        release = g.workspace.releases.create(project, form.version.data or "", **options)
        flash_message(msg("Released {name}.", name=release.name))
        return redirect(url_for(".show_release", project=project, version=release.version), 303)
    version = g.workspace.releases.check(project, form.version.data or "", **options)
    success_url, back_url = (
        url_for(".show_release", project=project, version=version),
        url_for(".create_release", project=project),
    )
    title = msg("Releasing {name}", name=f"{g.project.name}@{version}")
    return start_job(
        "releases.create", title, {"version": version, **options}, success_url=success_url, back_url=back_url
    )


def _render_release_page(project: str, version: str, form: ReleaseDownloadForm) -> ResponseReturnValue:
    release = g.workspace.releases.get(project, version)
    older_releases = (
        other for other in g.workspace.releases.list(project) if other.id < release.id and not other.withdrawn_at
    )
    return render_template(
        "releases/show.html", release=release, previous=next(older_releases, None), form=form
    ), get_status_code(form)


def _start_download_job(
    name: str, version: str | None, form: ReleaseDownloadForm, back_url: str
) -> ResponseReturnValue:
    arguments = {"version": version} | {
        field_name: form[field_name].data for field_name in ("format", "content", "with_holdout")
    }
    permission = Permission.REVIEW if version is None else form.get_permission()
    return start_job(
        "releases.download", msg("Exporting {name}", name=name), arguments, back_url=back_url, permission=permission
    )


def _get_change_page(project: str, versions: dict[str, str], summary: dict[str, Any]) -> dict[str, Any]:
    """Return template values for one page of the requested kind of change, or of the first kind that has any."""
    kinds = [name for name, count in summary["counts"].items() if count]
    kind = request.args["kind"] if request.args.get("kind") in kinds else next(iter(kinds), "added")
    start, rows = max(0, get_page_cursor() or 0), summary["rows"][kind]
    changed = g.workspace.releases.changed_items(project, rows=rows[start : start + PAGE_SIZE], **versions)
    return {"kind": kind, "changed": changed, "next": start + PAGE_SIZE if start + PAGE_SIZE < len(rows) else None}

"""The project list, and a project's overview, log and member pages."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from wtforms import BooleanField, IntegerField, RadioField, SelectField, StringField
from wtforms.validators import Optional

from goldset.domain.enums import Role, TaskKind
from goldset.domain.labels import make_labels
from goldset.domain.permissions import Permission
from goldset.domain.task_types import TASK_TYPES, get_task_type
from goldset.domain.text import split_list
from goldset.errors import InvalidInputError, NotFoundError
from goldset.i18n import msg
from goldset.request_context import g, requires
from goldset.web.context import get_base_url
from goldset.web.forms import (
    EditForm,
    Form,
    build_choices,
    flash_errors,
    flash_message,
    get_page_cursor,
    get_status_code,
    show_errors_on,
)

projects_blueprint = Blueprint("projects", __name__)


class ProjectForm(Form):
    name = StringField(msg("Name"), default="", description=msg("Letters and digits, with no spaces: ad-review"))
    kind = RadioField(
        msg("Task type"),
        default=TaskKind.REVIEW.value,
        choices={task_type.kind.value: task_type.description for task_type in TASK_TYPES.values()},
    )
    labels = StringField(
        msg("Labels"),
        default="",
        description=msg(
            "Separate them with commas, a scale's lowest step first. Leave this empty for the defaults: NG and OK"
            " in a review."
        ),
    )
    positive = StringField(
        msg("Positive labels"), default="", description=msg("The labels that mean “flag it”. Leave this empty for NG.")
    )
    no_positive = BooleanField(msg("No label means “flag it”"))
    quorum = IntegerField(
        msg("Quorum"), default=2, description=msg("The number of annotators for each item. Choose 1 if you work alone.")
    )


@projects_blueprint.get("/")
@requires(Permission.SIGNED_IN)
def redirect_to_start_page() -> ResponseReturnValue:
    """Redirect to the user's only active project, or else to the project list."""
    projects = [project for project in g.workspace.projects.list() if not project.archived]
    if len(projects) == 1:
        return redirect(url_for("overview.show_overview", project=projects[0].name))
    return redirect(url_for(".list_projects"))


@projects_blueprint.get("/projects/")
@requires(Permission.SIGNED_IN)
def list_projects() -> ResponseReturnValue:
    return render_template("projects/index.html", projects=g.workspace.projects.list())


@projects_blueprint.route("/new-project", methods=["GET", "POST"])
@requires(Permission.ADMIN)
def create_project() -> ResponseReturnValue:
    form = ProjectForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            created_project = g.workspace.projects.create(
                form.name.data or "",
                kind=form.kind.data,
                labels=split_list(form.labels.data) or None,
                positive=_get_positive_labels(form),
                quorum=form.quorum.data,  # type: ignore[arg-type]
            )
            return redirect(url_for("overview.show_overview", project=created_project.name), 303)
    return render_template("projects/create.html", form=form), get_status_code(form)


def _get_positive_labels(form: ProjectForm) -> list[str] | None:
    """Return None for the default. A review with no `NG` label has no default, so the user must choose."""
    positive = split_list(form.positive.data)
    if positive and form.no_positive.data:
        raise InvalidInputError(msg("Leave this empty if no label means “flag it”."), field="positive")
    if positive or form.no_positive.data:
        return positive
    if (
        get_task_type(form.kind.data).allows_positive_labels
        and not make_labels(TaskKind(form.kind.data), split_list(form.labels.data) or None).positive
    ):
        raise InvalidInputError(
            msg("There is no label NG. Enter the labels that mean “flag it”, or select the checkbox below."),
            field="positive",
        )
    return None


overview_blueprint = Blueprint("overview", __name__, url_prefix="/projects/<project>")


@overview_blueprint.get("/")
@requires(Permission.ENTER)
def show_overview(project: str) -> ResponseReturnValue:
    workspace, can = g.workspace, g.project.has_permission
    progress = workspace.desk.progress(project) if can(Permission.ANNOTATE) else None
    if not can(Permission.INSPECT):
        return render_template("overview/annotator.html", progress=progress)
    return render_template(
        "overview/index.html",
        status=workspace.projects.status(project),
        progress=progress,
        releases=workspace.releases.list(project),
        has_policy=bool(workspace.policy.get(project).clauses),
        changed_clauses=workspace.policy.count_affected(project) if can(Permission.DECIDE) else {},
    )


@overview_blueprint.post("/name-collisions")
@requires(Permission.MANAGE)
def resolve_name_collision(project: str) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.imports.match(project, request.form.get("name", ""), request.form.get("member", ""))
        flash_message(msg("Saved."))
    return redirect(url_for(".show_overview", project=project), 303)


@overview_blueprint.post("/no-positive-label")
@requires(Permission.MANAGE)
def confirm_no_positive(project: str) -> ResponseReturnValue:
    if g.project.needs_positive_choice:  # a stale page must not clear positive labels that were chosen since
        g.workspace.projects.change_rules(project, positive=[])
        flash_message(msg("Saved."))
    return redirect(url_for(".show_overview", project=project), 303)


log_blueprint = Blueprint("log", __name__, url_prefix="/projects/<project>/log")


@log_blueprint.get("/")
@requires(Permission.MANAGE)
def show_project_log(project: str) -> ResponseReturnValue:
    return render_template("log/index.html", events=g.workspace.projects.log(project, after=get_page_cursor()))


members_blueprint = Blueprint("members", __name__, url_prefix="/projects/<project>/people")


class NewMemberForm(Form):
    name = StringField(msg("Name"), default="", description=msg("They sign in with it."))
    role = SelectField(
        msg("Role"), choices=build_choices([Role.ANNOTATOR, Role.ENGINEER]), default=Role.ANNOTATOR.value
    )
    different_person = BooleanField(
        msg("They are not the imported annotator who has the same name"),
        description=msg("Otherwise that annotator's annotations become theirs, which cannot be undone."),
    )


class MemberForm(EditForm):
    role = RadioField(
        msg("Role"),
        choices={
            Role.ANNOTATOR.value: msg("Annotator: labels items, blind"),
            Role.ENGINEER.value: msg("Engineer: imports items, scores runs and exports releases"),
            Role.OWNER.value: msg("Gold owner: resolves disputes. The current owner becomes an engineer"),
        },
    )
    cap = IntegerField(
        msg("Annotation limit"),
        [Optional()],
        description=msg("The maximum number of items that this member annotates. Leave it empty for no limit."),
    )
    active = BooleanField(
        msg("Active"), description=msg("An inactive member cannot open the project. Their annotations are retained.")
    )


@members_blueprint.route("/", methods=["GET", "POST"])
@requires(Permission.MANAGE)
def list_members(project: str) -> ResponseReturnValue:
    form, invitation = NewMemberForm(), None
    if form.validate_on_submit():
        with show_errors_on(form):
            invitation = g.workspace.people.add(project, **form.data, base_url=get_base_url())
            form = NewMemberForm(formdata=None)
    return _render_member_list(project, form, invitation), get_status_code(form)


@members_blueprint.post("/link")
@requires(Permission.MANAGE)
def create_password_link(project: str) -> ResponseReturnValue:
    return _render_member_list(
        project, NewMemberForm(formdata=None), g.workspace.people.new_link(_get_member_name(), base_url=get_base_url())
    )


@members_blueprint.route("/person", methods=["GET", "POST"])
@requires(Permission.MANAGE)
def edit_member(project: str) -> ResponseReturnValue:
    member = next(
        (
            candidate
            for candidate in g.workspace.people.list(project)
            if candidate.role and candidate.name == _get_member_name()
        ),
        None,
    )
    if member is None:
        raise NotFoundError(
            msg("{name!r} is not a member of {project}.", name=_get_member_name()[:100], project=project)
        )
    form, preview = MemberForm(obj=member), None
    if form.validate_on_submit():
        changes = {"role": form.role.data, "active": form.active.data, "cap": form.cap.data or 0}
        with show_errors_on(form):
            if "confirm" not in request.form:
                preview = g.workspace.people.preview_change(project, member.name, **changes)
            else:
                g.workspace.people.change(project, member.name, **changes)
                flash_message(msg("Saved."))
                is_ownership_transferred = form.role.data == Role.OWNER != member.role
                return redirect(
                    url_for("overview.show_overview" if is_ownership_transferred else ".list_members", project=project),
                    303,
                )
    return render_template("members/edit.html", member=member, form=form, preview=preview), get_status_code(form)


def _render_member_list(project: str, form: NewMemberForm, invitation: object) -> str:
    members = g.workspace.people.list(project)
    return render_template("members/index.html", members=members, form=form, invitation=invitation)


def _get_member_name() -> str:
    return request.args.get("name", "")

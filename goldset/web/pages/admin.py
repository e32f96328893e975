"""Server administration pages: accounts, model endpoints, backups, integrity checks and erasure."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from flask import Blueprint, Response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.wsgi import wrap_file
from wtforms import BooleanField, FloatField, IntegerField, SelectField, StringField
from wtforms.validators import InputRequired, Optional

from goldset.datasets.downloads import build_download_headers
from goldset.domain.permissions import Permission
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg
from goldset.request_context import g, requires
from goldset.web.context import get_base_url
from goldset.web.forms import Form, flash_errors, flash_message, get_page_cursor, get_status_code, show_errors_on

admin_blueprint = Blueprint("admin", __name__, url_prefix="/admin")


@admin_blueprint.get("/")
@requires(Permission.ADMIN)
def list_accounts() -> ResponseReturnValue:
    return render_template("admin/index.html", accounts=g.workspace.accounts.list(), invitation=None)


@admin_blueprint.post("/")
@requires(Permission.ADMIN)
def update_account() -> ResponseReturnValue:
    changes = {name: request.form[name] == "yes" for name in ("is_admin", "active") if name in request.form}
    with flash_errors():
        g.workspace.accounts.change(request.form.get("name", ""), **changes)
        flash_message(msg("Saved."))
    return redirect(url_for(".list_accounts"), 303)


@admin_blueprint.post("/link")
@requires(Permission.ADMIN)
def create_password_link() -> ResponseReturnValue:
    invitation = g.workspace.people.new_link(request.form.get("name", ""), base_url=get_base_url())
    return render_template("admin/index.html", accounts=g.workspace.accounts.list(), invitation=invitation)


@admin_blueprint.get("/log")
@requires(Permission.ADMIN)
def show_server_log() -> ResponseReturnValue:
    return render_template("log/index.html", events=g.workspace.projects.log(None, after=get_page_cursor()))


endpoints_blueprint = Blueprint("endpoints", __name__, url_prefix="/endpoints")


class EndpointForm(Form):
    name = StringField(msg("Name"), default="", filters=[str.strip])
    base_url = StringField(
        msg("Base URL"),
        default="",
        filters=[str.strip],
        description=msg("Any OpenAI-compatible base URL, such as http://127.0.0.1:8080/v1."),
    )
    model = StringField(msg("Model"), default="", filters=[str.strip])
    key_env = StringField(
        msg("API key environment variable"),
        default="",
        filters=[str.strip],
        description=msg(
            "The variable's name, never the key. For ACME_KEY, the server also needs ACME_KEY_URL set to the base"
            " URL. A local model needs none."
        ),
        render_kw={"autocomplete": "off"},
    )
    concurrency = IntegerField(msg("Concurrent calls"), [InputRequired()], default=8)
    calls_per_minute = IntegerField(msg("Maximum calls per minute"), [Optional()])
    timeout = FloatField(msg("Timeout (seconds)"), [InputRequired()], default=120)
    temperature = FloatField(msg("Temperature"), [Optional()])
    max_tokens = IntegerField(msg("Maximum output tokens"), [Optional()])
    input_price = FloatField(msg("Price per million input tokens"), [Optional()])
    output_price = FloatField(msg("Price per million output tokens"), [Optional()])


@endpoints_blueprint.route("/", methods=["GET", "POST"])
@requires(Permission.ADMIN)
def list_endpoints() -> ResponseReturnValue:
    form = EndpointForm()
    if form.validate_on_submit():
        with show_errors_on(form):
            endpoint = g.workspace.judges.add_endpoint(**form.data | {"key_env": form.key_env.data or None})
            flash_message(msg("Added {name}. Owners and engineers can now send items to it.", name=endpoint.name))
            return redirect(url_for(".list_endpoints"), 303)
    for field in (form.key_env, form.base_url):
        if field.errors:  # the input may contain an API key
            field.data, field.raw_data = "", None
    return render_template(
        "endpoints/index.html", form=form, endpoints=g.workspace.judges.endpoints()
    ), get_status_code(form)


@endpoints_blueprint.post("/remove")
@requires(Permission.ADMIN)
def remove_endpoint() -> ResponseReturnValue:
    with flash_errors():
        g.workspace.judges.remove_endpoint(request.form.get("name", ""))
        flash_message(msg("The endpoint is removed. No new task can use it."))
    return redirect(url_for(".list_endpoints"), 303)


maintenance_blueprint = Blueprint("maintenance", __name__, url_prefix="/admin/data")

_FULL_SCAN_LOCK = threading.Lock()


class ErasureForm(Form):
    sure = BooleanField(msg("I understand that this cannot be undone"))

    @property
    def is_confirmed(self) -> bool:
        """Whether this is the confirmation request and not the preview. Raises if the checkbox is left unchecked."""
        if "confirm" in request.form and not self.sure.data:
            raise InvalidInputError(msg("Select this checkbox to continue."), field="sure")
        return "confirm" in request.form


class ItemErasureForm(ErasureForm):
    project = SelectField(msg("Project"), default="", validate_choice=False)
    id = StringField(msg("Item id"), default="")


class UserErasureForm(ErasureForm):
    name = StringField(msg("Name"), default="", description=msg("The name of an account or of an imported annotator."))


@maintenance_blueprint.get("/")
@requires(Permission.ADMIN)
def show_maintenance() -> ResponseReturnValue:
    return render_template("maintenance/index.html", report=None)


@maintenance_blueprint.post("/check")
@requires(Permission.ADMIN)
def check_integrity() -> ResponseReturnValue:
    with _lock_full_scan():
        return render_template("maintenance/index.html", report=g.workspace.upkeep.check())


@maintenance_blueprint.post("/backup")
@requires(Permission.ADMIN)
def download_backup() -> ResponseReturnValue:
    with _lock_full_scan(), ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        headers = build_download_headers(g.workspace.upkeep.backup_to(file), file.tell())
        file.seek(0)
        on_failure.pop_all()
    return Response(wrap_file(request.environ, file), headers=headers, direct_passthrough=True)


@maintenance_blueprint.route("/erase-item", methods=["GET", "POST"])
@requires(Permission.ADMIN)
def erase_item() -> ResponseReturnValue:
    form, erasure, is_erased = ItemErasureForm(data=request.args.to_dict()), None, False
    form.project.choices = [project.name for project in g.workspace.projects.list()]  # type: ignore[assignment]
    if form.validate_on_submit():
        with show_errors_on(form):
            erasure = g.workspace.upkeep.preview_item_erasure(form.project.data, form.id.data or "")
            if form.is_confirmed:
                erasure, is_erased = g.workspace.upkeep.erase_item(form.project.data, form.id.data or ""), True
    return render_template(
        "maintenance/erase_item.html", form=form, erasure=erasure, is_erased=is_erased
    ), get_status_code(form)


@maintenance_blueprint.route("/erase-person", methods=["GET", "POST"])
@requires(Permission.ADMIN)
def erase_user() -> ResponseReturnValue:
    form, erasure, is_erased = UserErasureForm(), None, False
    if form.validate_on_submit():
        with show_errors_on(form):
            erasure = g.workspace.upkeep.preview_person_erasure(form.name.data or "")
            if form.is_confirmed:
                erasure, is_erased = g.workspace.upkeep.erase_person(form.name.data or ""), True
    return render_template(
        "maintenance/erase_user.html", form=form, erasure=erasure, is_erased=is_erased
    ), get_status_code(form)


@contextmanager
def _lock_full_scan() -> Iterator[None]:
    """Allow one backup or integrity check at a time, since each occupies a server thread that annotators need."""
    if not _FULL_SCAN_LOCK.acquire(blocking=False):
        raise ConflictError(msg("A backup or an integrity check is already running. Try again when it has finished."))
    try:
        yield
    finally:
        _FULL_SCAN_LOCK.release()

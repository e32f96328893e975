"""Item pages: the item list with bulk actions, an item's detail page, the dispute queue, and item images."""

from contextlib import suppress

from flask import Blueprint, Response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from wtforms import BooleanField, HiddenField, RadioField, SelectField, StringField

from goldset.domain.enums import Category
from goldset.domain.permissions import Permission
from goldset.errors import InvalidInputError
from goldset.i18n import msg, nmsg
from goldset.request_context import g, requires
from goldset.services.decisions import Decision
from goldset.services.items.detail import Item
from goldset.services.items.queries import MAX_MATCH_COUNT, NO_CATEGORY, ItemFilter, ItemSubset
from goldset.services.revisions import make_revision_conflict
from goldset.web.evidence import format_spans, read_posted_spans
from goldset.web.forms import (
    CheckboxListField,
    Form,
    MultilineField,
    build_choices,
    flash_errors,
    flash_message,
    get_page_cursor,
    get_status_code,
    show_errors_on,
)
from goldset.web.pages.annotation import LabelChoice, build_decision_choices

# This cannot collide with a label, because label names are stripped of outer whitespace.
EXCLUDE_VALUE = " exclude"

CATEGORY_CHOICES = {"": msg("No category"), **build_choices(Category)}


class DecisionForm(Form):
    """The owner's decision on an item. The service validates the label and clauses, so its messages are shown."""

    label = RadioField(msg("Decision"), validate_choice=False)
    rationale = MultilineField(msg("Rationale"), default="")
    category = SelectField(msg("Category"), choices=CATEGORY_CHOICES, default="")
    clauses = CheckboxListField(msg("Clauses"), validate_choice=False)
    evidence = StringField(msg("Evidence"), id="evidence-open")  # an error links to the editor's button
    base_revision = HiddenField()
    base_category = HiddenField()
    base_round = HiddenField()

    @property
    def labels(self) -> list[LabelChoice]:
        return build_decision_choices(g.project)

    def populate_from(self, item: Item) -> DecisionForm:
        """Update the form to the current revision of `item`, preserving the submitted input.

        The label is never preselected, so the annotations' clauses are not either.
        """
        if not self.category.raw_data or self.category.data == self.base_category.data:
            self.category.data = item.category or ""
        self.evidence.data = self._get_evidence_value(item)
        self.base_round.data = str(item.round)
        if self.clauses.data is None:
            self.clauses.data = list(item.decision.clauses) if item.decision else []
        self.base_revision.data, self.base_category.data = str(item.revision), item.category or ""
        return self

    def _get_evidence_value(self, item: Item) -> str:
        """Return the posted spans, or the current decision's if the form was not posted."""
        if not self.base_round.raw_data:
            return format_spans(item.decision.evidence if item.decision else ())
        # An import that replaces the text starts a round, so the offsets from an earlier round may be obsolete.
        if self.base_round.data == str(item.round):
            with suppress(InvalidInputError):
                return format_spans(read_posted_spans())
        return ""

    def save_decision(self, project: str, id: str) -> None:
        is_excluded = self.label.data == EXCLUDE_VALUE
        g.workspace.items.decide(
            project,
            id,
            label=None if is_excluded else self.label.data,
            exclude=is_excluded,
            rationale=self.rationale.data or "",
            category=self.category.data,
            clauses=self.clauses.data or (),
            evidence=read_posted_spans(),
            base_revision=get_base_revision(),
        )


def get_base_revision(field_name: str = "base_revision") -> int:
    """Return the item revision that the posted form names. A missing one is 0, which conflicts with every item."""
    return request.form.get(field_name, 0, type=int)


def render_item_page(project: str, external_id: str, rejected_form: DecisionForm | None = None) -> ResponseReturnValue:
    """Render an item's detail page, with the input and errors of `rejected_form` if given."""
    item = g.workspace.items.get(project, external_id)
    form = (rejected_form or DecisionForm(formdata=None)).populate_from(item)
    clauses = g.workspace.policy.get(project).clauses
    return render_template(
        "items/show.html", item=item, form=form, clauses=clauses, exclude_value=EXCLUDE_VALUE
    ), get_status_code(form)


items_blueprint = Blueprint("items", __name__, url_prefix="/projects/<project>/items")


class BulkActionForm(Form):
    """The services validate the values. Each row also posts its own `base_revision:<id>`."""

    id = CheckboxListField(msg("Items"), default=())
    all = BooleanField()
    action = StringField(msg("Action"), default="")
    category = StringField(msg("New category"), default="")
    tag = StringField(msg("Tag"), default="")
    label = StringField(msg("Decision"), default="")
    clauses = CheckboxListField(msg("Clause"), default=())
    rationale = StringField(msg("Rationale"), default="")
    base_revision = HiddenField()  # `Selection.revision_digest`
    base_categories = HiddenField()  # `Selection.category_digest`


@items_blueprint.get("/")
@requires(Permission.REVIEW)
def list_items(project: str) -> ResponseReturnValue:
    return _render_item_list(project, BulkActionForm(formdata=None))


def _render_item_list(project: str, form: BulkActionForm) -> str:
    filters, items = _get_item_filters(), g.workspace.items
    page = items.list(project, after=get_page_cursor(), **filters)  # type: ignore[arg-type]
    if not filters:
        match_count = g.project.item_count
    elif page.next or get_page_cursor():
        match_count = items.count(project, **filters)
    else:
        match_count = len(page.rows)
    return render_template(
        "items/index.html",
        item_page=page,
        form=form,
        selection=items.get_selection(project, **filters) if len(page.rows) < match_count <= MAX_MATCH_COUNT else None,
        match_count=match_count,
        max_count=MAX_MATCH_COUNT,
        filters=filters,
        tags=items.tags(project),
        annotator_names=[member.name for member in g.workspace.people.list(project) if member.labelled],
        clauses=g.workspace.policy.get(project).clauses,
        categories=CATEGORY_CHOICES,
        no_category=NO_CATEGORY,
        Subset=ItemSubset,
        exclude_value=EXCLUDE_VALUE,
    )


@items_blueprint.post("/")
@requires(Permission.DECIDE)
def update_items(project: str) -> ResponseReturnValue:
    form = BulkActionForm()
    with show_errors_on(form):
        flash_message(nmsg("Changed {n:,} item.", "Changed {n:,} items.", _apply_bulk_action(project, form)))
        return redirect(url_for(".list_items", project=project, after=get_page_cursor(), **_get_item_filters()), 303)  # type: ignore[arg-type]
    return _render_item_list(project, form), get_status_code(form)


@items_blueprint.get("/item")
@requires(Permission.REVIEW)
def show_item(project: str) -> ResponseReturnValue:
    return render_item_page(project, _get_external_id())


@items_blueprint.post("/item")
@requires(Permission.DECIDE)
def decide_item(project: str) -> ResponseReturnValue:
    form = DecisionForm()
    if form.validate():
        with show_errors_on(form):
            form.save_decision(project, _get_external_id())
            flash_message(msg("The decision is saved."))
            return _redirect_to_item(project)
    return render_item_page(project, _get_external_id(), form)


@items_blueprint.post("/item/undo")
@requires(Permission.DECIDE)
def undo_decision(project: str) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.items.undo(project, _get_external_id(), base_revision=get_base_revision())
        flash_message(msg("The decision is undone."))
    return _redirect_to_item(project)


@items_blueprint.post("/item/reopen")
@requires(Permission.DECIDE)
def reopen_item(project: str) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.items.reopen(
            project, [_get_external_id()], base_revisions={_get_external_id(): get_base_revision()}
        )
        flash_message(msg("The item is open again, for a new round of annotations."))
    return _redirect_to_item(project)


@items_blueprint.post("/item/one-more")
@requires(Permission.DECIDE)
def request_annotation(project: str) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.items.ask_one_more(project, _get_external_id(), base_revision=get_base_revision())
        flash_message(msg("The item is first in the queue for one more annotation."))
    return _redirect_to_item(project)


def _apply_bulk_action(project: str, form: BulkActionForm) -> int:
    """Apply the form's action to the selected items and return the number changed."""
    items, revisions = g.workspace.items, _get_base_revisions(project, form)
    ids = list(revisions)
    match form.action.data:
        case "category":
            return int(items.set_category(project, ids, form.category.data, base_revisions=revisions))
        case "tag" | "untag":
            return int(items.tag(project, ids, form.tag.data or "", remove=form.action.data == "untag"))
        case "reopen":
            return int(items.reopen(project, ids, base_revisions=revisions))
        case "decide":
            label = None if form.label.data == EXCLUDE_VALUE else form.label.data
            decision = Decision(
                label, form.rationale.data or "", clauses=[code for code in form.clauses.data or () if code]
            )
            result = items.resolve(project, dict.fromkeys(ids, decision), base_revisions=revisions)
            return int(result.decided + result.overruled)
    raise InvalidInputError(msg("Choose an action."))


def _get_base_revisions(project: str, form: BulkActionForm) -> dict[str, int]:
    """Return the selected items' revisions as of the page load, by external id."""
    if not form.all.data:
        if not form.id.data:
            raise InvalidInputError(msg("Select the items to change."))
        return {id: get_base_revision(f"base_revision:{id}") for id in form.id.data}
    selection = g.workspace.items.get_selection(project, **_get_item_filters())
    # Only these two actions override annotations, so only they conflict with annotators who are still working.
    if form.action.data in ("decide", "reopen"):
        is_current = form.base_revision.data == selection.revision_digest
    else:
        is_current = form.base_categories.data == selection.category_digest
    if not is_current:
        raise make_revision_conflict(msg("The matching items changed after you loaded them."))
    return dict(selection.revisions)


def _redirect_to_item(project: str) -> ResponseReturnValue:
    return redirect(url_for(".show_item", project=project, id=_get_external_id()), 303)


def _get_external_id() -> str:
    return request.args.get("id", "")


def _get_item_filters() -> dict[str, str]:
    return {name: request.args[name] for name in ItemFilter.__annotations__ if request.args.get(name)}


disputes_blueprint = Blueprint("disputes", __name__, url_prefix="/projects/<project>/disputes")


@disputes_blueprint.get("/")
@requires(Permission.REVIEW)
def show_dispute(project: str) -> ResponseReturnValue:
    return _render_dispute_page(
        project, after=request.args.get("after", 0, type=int), before=request.args.get("before", type=int)
    )


@disputes_blueprint.post("/")
@requires(Permission.DECIDE)
def resolve_dispute(project: str) -> ResponseReturnValue:
    form, id = DecisionForm(), request.args.get("id", "")
    if form.validate():
        with show_errors_on(form):
            form.save_decision(project, id)
            return _redirect_to_disputes(project, after=_get_dispute_position(), decided=id, at=_get_dispute_position())
    return _render_dispute_page(project, after=_get_dispute_position() - 1, rejected_form=form)


@disputes_blueprint.post("/undo")
@requires(Permission.DECIDE)
def undo_dispute_decision(project: str) -> ResponseReturnValue:
    with flash_errors():
        g.workspace.items.undo(project, request.args.get("id", ""), base_revision=get_base_revision())
        flash_message(msg("The decision is undone."))
    return _redirect_to_disputes(project, after=_get_dispute_position() - 1)


@disputes_blueprint.post("/one-more")
@requires(Permission.DECIDE)
def request_dispute_annotation(project: str) -> ResponseReturnValue:
    form = DecisionForm()
    with show_errors_on(form):
        g.workspace.items.ask_one_more(project, request.args.get("id", ""), base_revision=get_base_revision())
        flash_message(msg("The item is first in the queue for one more annotation."))
        return _redirect_to_disputes(project, after=_get_dispute_position() - 1)
    return _render_dispute_page(project, after=_get_dispute_position() - 1, rejected_form=form)


def _render_dispute_page(
    project: str, *, after: int, before: int | None = None, rejected_form: DecisionForm | None = None
) -> ResponseReturnValue:
    filters = {name: value for name, value in _get_view_options().items() if name != "names"}
    dispute = g.workspace.items.next_dispute(project, after=after, before=before, **filters)
    if rejected_form and (dispute is None or dispute.item.id != request.args.get("id")):
        # The item is no longer the current dispute, and its input must not be shown in another item's form.
        return render_item_page(project, request.args.get("id", ""), rejected_form)
    form = (rejected_form or DecisionForm(formdata=None)).populate_from(dispute.item) if dispute else None
    decided_id = request.args.get("decided")
    page = render_template(
        "disputes/index.html",
        dispute=dispute,
        form=form,
        view_options=_get_view_options(),
        filters=filters,
        clauses=g.workspace.policy.get(project).clauses,
        decided_item=g.workspace.items.get(project, decided_id) if decided_id else None,
        exclude_value=EXCLUDE_VALUE,
        max_count=MAX_MATCH_COUNT,
    )
    return page, get_status_code(form) if form else 200


def _get_view_options() -> dict[str, str]:
    """Return the query parameters that persist from one dispute to the next: the filters and `names`."""
    return {name: request.args[name] for name in ("reason", "category", "clause", "names") if request.args.get(name)}


def _get_dispute_position() -> int:
    return request.args.get("at", 0, type=int)


def _redirect_to_disputes(project: str, **query: object) -> ResponseReturnValue:
    return redirect(url_for(".show_dispute", project=project, **_get_view_options(), **query), 303)  # type: ignore[arg-type]


images_blueprint = Blueprint("images", __name__, url_prefix="/projects/<project>/images")


@images_blueprint.get("/<digest>")
@requires(Permission.ENTER, checked_by_service=True)
def send_image(project: str, digest: str) -> Response:
    image = g.workspace.images.get(project, digest)
    # The browser must revalidate its cached copy on each use, so access ends when the user signs out.
    response = Response(image.data, mimetype=image.media_type, headers={"Cache-Control": "private, no-cache"})
    response.set_etag(image.digest)
    response.make_conditional(request)
    return response

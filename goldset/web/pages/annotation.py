"""Annotation pages: the annotation form and its shortcut keys, the user's history, and well-being preferences."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from string import ascii_lowercase
from typing import Any

from flask import Blueprint, get_template_attribute, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from wtforms import BooleanField, RadioField, SelectField

from goldset.domain.content import Content
from goldset.domain.evidence import can_require_evidence
from goldset.domain.item_state import CONFIDENCES, MAX_LOW_CONFIDENCE
from goldset.domain.labels import TIE
from goldset.domain.permissions import Permission
from goldset.domain.task_types import get_task_type
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.request_context import g, get_current_user, requires
from goldset.serialization import to_jsonable
from goldset.services.access import Project
from goldset.services.annotation.assignments import AssignedItem
from goldset.services.annotation.submissions import AnnotationInput
from goldset.web.evidence import format_spans, read_posted_spans
from goldset.web.forms import CheckboxListField, Form, flash_message, get_page_cursor, get_status_code, show_errors_on

# Each action uses the first of its candidate keys that is not a label's key.
_ACTION_KEY_CANDIDATES = {"ask": "a=", "skip": "s.", "back": "z,", "rationale": "ry;", "category": "c-", "reveal": "v]"}
_EVIDENCE_KEY_CANDIDATES = "em["  # allocated last, so that labels keep the top row
_TOP_ROW_KEYS = "qwertyuiop"


@dataclass(frozen=True)
class LabelChoice:
    """A label's radio button, with its shortcut key."""

    value: str
    caption: str
    description: str
    key: str | None


@dataclass(frozen=True)
class AnnotationLayout:
    """The question, label choices and shortcut keys of the annotation form."""

    question: str
    labels: list[LabelChoice]
    confidence_keys: str
    keys: dict[str, str]  # by action


def build_annotation_layout(project: Project) -> AnnotationLayout:
    """Return the annotation form's layout for `project`.

    A label's shortcut key is its initial. If the labels are digits, they use those keys, and confidence uses the top
    row of letters.
    """
    names, task_type = project.labels.names, get_task_type(project.kind)
    key_names = task_type.default_labels[: len(names)] if task_type.position_captions else names
    initials = [normalize_text(name)[:1] for name in key_names]
    has_digit_labels = _are_single_digits(key_names)
    confidence_keys = _TOP_ROW_KEYS[: len(CONFIDENCES)] if has_digit_labels else "".join(map(str, CONFIDENCES))
    used_keys = set(confidence_keys)

    def allocate_key(candidates: str) -> str | None:
        key = next((key for key in candidates if key not in used_keys), None)
        used_keys.add(key or "")
        return key

    label_keys = [
        allocate_key(initial) if has_digit_labels or initial in ascii_lowercase else None for initial in initials
    ]
    action_keys = {action: allocate_key(candidates) or "" for action, candidates in _ACTION_KEY_CANDIDATES.items()}
    label_keys = [key or allocate_key(_TOP_ROW_KEYS + ascii_lowercase) for key in label_keys]
    action_keys["evidence"] = allocate_key(_EVIDENCE_KEY_CANDIDATES) or ""
    display_names = task_type.position_captions or names
    labels = [
        LabelChoice(name, display_names[code], _describe_label(project, code), label_keys[code])
        for code, name in enumerate(names)
    ]
    return AnnotationLayout(project.settings.question or task_type.question, labels, confidence_keys, action_keys)


def build_decision_choices(project: Project) -> list[LabelChoice]:
    """Return the decision form's label choices. Keys count from 1, but a numeric label's key is its own number."""
    names = project.labels.names
    has_numeric_label = any(normalize_text(name).isdecimal() for name in names)
    keys = [normalize_text(name) if has_numeric_label else str(code + 1) for code, name in enumerate(names)]
    return [
        LabelChoice(
            name, name, _describe_label(project, code), keys[code] if _are_single_digits([keys[code]]) else None
        )
        for code, name in enumerate(names)
    ]


def _are_single_digits(names: Sequence[str]) -> bool:
    return all(normalize_text(name) in tuple("0123456789") for name in names)


def _describe_label(project: Project, code: int) -> str:
    """Return the label's description: the project's own, the task type's default, or a scale endpoint's name."""
    task_type = get_task_type(project.kind)
    if task_type.position_captions and code != TIE:
        return ""
    if any(project.settings.descriptions) or not task_type.is_ordered:
        return project.settings.get_label_description(code)
    if project.labels.names == task_type.default_labels:
        return task_type.default_label_descriptions[code]
    values = project.labels.values
    return {min(values): msg("Lowest"), max(values): msg("Highest")}.get(values[code], "")


@dataclass(frozen=True)
class WellbeingPreferences:
    """A user's preferences for the display of items and for break reminders."""

    blur: str = "none"
    greyscale: bool = False
    break_minutes: int = 0

    @property
    def classes(self) -> str:
        """The CSS classes that apply `blur` and `greyscale`."""
        return f"blur-{self.blur} greyscale" if self.greyscale else f"blur-{self.blur}"


def get_wellbeing_preferences() -> WellbeingPreferences:
    """Return the current user's well-being preferences."""
    preferences = get_current_user().preferences
    return WellbeingPreferences(
        **{field.name: preferences[field.name] for field in fields(WellbeingPreferences) if field.name in preferences}
    )


blueprint = Blueprint("annotation", __name__, url_prefix="/projects/<project>/desk")
blueprint.add_app_template_global(get_wellbeing_preferences)
blueprint.add_app_template_global(can_require_evidence)
blueprint.add_app_template_filter(format_spans)

_MAX_ACKNOWLEDGED_WARNINGS = 10  # limits the size of the session cookie


class WellbeingForm(Form):
    blur = RadioField(
        msg("Blur until I reveal it"),
        choices={"none": msg("Do not blur"), "images": msg("Images only"), "all": msg("Images and text")},
    )
    greyscale = BooleanField(msg("Show items in greyscale"))
    break_minutes = SelectField(
        msg("Remind me to take a break"),
        coerce=int,
        choices={"0": msg("No reminder"), **{str(n): msg("Every {n} minutes", n=n) for n in (20, 30, 45, 60, 90)}},
    )
    tags = CheckboxListField(
        msg("Give me no items with these tags"),
        description=msg("For this project. Your colleagues get those items, and you need give no reason."),
    )


@blueprint.get("")
@requires(Permission.ANNOTATE)
def show_next_item(project: str) -> ResponseReturnValue:
    if _needs_content_warning():
        return redirect(url_for(".edit_wellbeing", project=project), 303)
    assigned_item = None if g.project.archived else g.workspace.desk.next(project)
    if assigned_item is None:
        return render_template("annotation/empty_queue.html", progress=g.workspace.desk.progress(project))
    return _render_annotation_page(project, assigned_item)


@blueprint.post("/answer")
@requires(Permission.ANNOTATE, checked_by_service=True)
def submit_annotation(project: str) -> ResponseReturnValue:
    """Save an annotation and return the next item. This is the most frequent request, so keep it fast."""
    form = request.form
    annotation = AnnotationInput(
        form.get("label"),
        form.get("confidence", type=int),
        form.get("rationale", "").replace("\r\n", "\n"),
        tuple(form.getlist("clauses")),
        evidence=read_posted_spans(),
    )
    revision = form.get("revision", 0, type=int)
    try:
        result = g.workspace.desk.submit(
            project,
            assignment=_get_assignment_id(),
            label=annotation.label,
            ask_owner=annotation.label == "",
            confidence=annotation.confidence,
            rationale=annotation.rationale,
            clauses=annotation.clauses,
            evidence=annotation.evidence,
            suggested_category=form.get("suggested_category"),
            seconds=form.get("seconds", type=float),
            revision=revision,
            policy_version=form.get("policy_version", type=int),
            take_next=not revision and _is_json_requested(),
        )
    except InvalidInputError as error:
        if _is_json_requested():
            raise
        g.project = g.workspace.projects.get(project)
        assigned_item = g.workspace.desk.get(project, assignment=_get_assignment_id()).task
        return _render_annotation_page(
            project, assigned_item, annotation=annotation, revision=revision, error=error.message
        ), error.status
    if revision:
        flash_message(msg("Your annotation was changed."))
    return _render_next_item(project, result.next)


@blueprint.post("/skip")
@requires(Permission.ANNOTATE, checked_by_service=True)
def skip_item(project: str) -> ResponseReturnValue:
    g.workspace.desk.skip(project, assignment=_get_assignment_id())
    return _render_next_item(project, g.workspace.desk.next(project) if _is_json_requested() else None)


@blueprint.post("/pulse")
@requires(Permission.ANNOTATE, checked_by_service=True)
def renew_lease(project: str) -> ResponseReturnValue:
    """Renew the assignment's lease and return the annotator's progress."""
    g.workspace.desk.renew(project, assignment=_get_assignment_id())
    return dict(to_jsonable(g.workspace.desk.progress(project)))


@blueprint.get("/work")
@requires(Permission.ANNOTATE)
def list_annotations(project: str) -> ResponseReturnValue:
    page = g.workspace.desk.my_work(project, after=get_page_cursor())
    display_names = {choice.value: choice.caption for choice in build_annotation_layout(g.project).labels}
    return render_template(
        "annotation/history.html", page=page, display_names=display_names, progress=g.workspace.desk.progress(project)
    )


@blueprint.get("/work/<int:assignment>")
@requires(Permission.ANNOTATE)
def edit_annotation(project: str, assignment: int) -> ResponseReturnValue:
    entry = g.workspace.desk.get(project, assignment=assignment)
    if entry.answer is None:
        return redirect(url_for(".show_next_item", project=project), 303)
    is_locked = g.project.archived or not entry.can_change
    return _render_annotation_page(
        project, entry.task, annotation=entry.answer, revision=entry.revision, saved_at=entry.at, is_locked=is_locked
    )


@blueprint.get("/back")
@requires(Permission.ANNOTATE)
def redirect_to_previous(project: str) -> ResponseReturnValue:
    """Redirect to the user's latest annotation, or to the one before the page cursor."""
    for entry in g.workspace.desk.my_work(project, after=get_page_cursor(), limit=1).rows:
        return redirect(url_for(".edit_annotation", project=project, assignment=entry.task.assignment), 303)
    return redirect(url_for(".list_annotations", project=project), 303)


@blueprint.route("/well-being", methods=["GET", "POST"])
@requires(Permission.ANNOTATE)
def edit_wellbeing(project: str) -> ResponseReturnValue:
    """Show and save well-being preferences. The page also shows the content warning, once after each sign-in."""
    tags = g.workspace.desk.opt_outs(project)
    form = WellbeingForm(
        obj=get_wellbeing_preferences(), tags=[tag for tag, is_opted_out in tags.items() if is_opted_out]
    )
    form.tags.choices = {tag: tag for tag in tags}
    if form.validate_on_submit():
        with show_errors_on(form):
            g.workspace.desk.set_opt_outs(project, form.tags.data or [])
            g.workspace.accounts.set_preferences({name: form[name].data for name in vars(get_wellbeing_preferences())})
            if _needs_content_warning():
                session["warned"] = [_hash_content_warning(), *session.get("warned", [])][:_MAX_ACKNOWLEDGED_WARNINGS]
            return redirect(url_for(".show_next_item", project=project), 303)
    return render_template(
        "annotation/wellbeing.html", form=form, needs_content_warning=_needs_content_warning()
    ), get_status_code(form)


@blueprint.app_template_filter()
def hash_content(content: Content) -> str:
    """Return the key under which the browser stores a draft. It outlives a lease and reveals no hidden value."""
    return _hash_text(repr(content))


def _render_annotation_page(project: str, assigned_item: AssignedItem, **overrides: Any) -> str:
    defaults = {"annotation": AnnotationInput(None), "revision": 0, "error": None, "saved_at": None, "is_locked": False}
    return render_template(
        "annotation/index.html",
        assigned_item=assigned_item,
        layout=build_annotation_layout(g.project),
        max_unsure_confidence=MAX_LOW_CONFIDENCE,
        policy=g.workspace.policy.get(project),
        examples=g.workspace.policy.worked_examples(project),
        progress=g.workspace.desk.progress(project),
        **defaults | overrides,
    )


def _render_next_item(project: str, assigned_item: AssignedItem | None) -> ResponseReturnValue:
    """Return the next item's HTML fragment as JSON, or a redirect if there is no item or the policy has changed."""
    if assigned_item is not None and assigned_item.policy_version == request.form.get("policy_version", type=int):
        # Calling the macro directly skips the context processors.
        html = get_template_attribute("annotation/item.html", "render_item")(assigned_item, project)
        return {"assignment": assigned_item.assignment, "html": html}
    if assigned_item is not None:
        flash_message(msg("The policy has changed. The new version is beside the item."))
    page_url = url_for(".show_next_item", project=project)
    return {"redirect_url": page_url} if _is_json_requested() else redirect(page_url, 303)


def _get_assignment_id() -> int:
    return request.form.get("assignment", 0, type=int)


def _is_json_requested() -> bool:
    return request.headers.get("Accept") == "application/json"


def _needs_content_warning() -> bool:
    return bool(g.project.settings.content_warning) and _hash_content_warning() not in session.get("warned", ())


def _hash_content_warning() -> str:
    return _hash_text(f"{g.project.id} {g.project.settings.content_warning}")


def _hash_text(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()

"""The inter-annotator agreement page and the annotator quality page."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from goldset.domain.metrics import AGREEMENT_MEASURES, MeasurementLevel
from goldset.domain.permissions import Permission
from goldset.request_context import g, requires

agreement_blueprint = Blueprint("agreement", __name__, url_prefix="/projects/<project>/agreement")


@agreement_blueprint.get("/")
@requires(Permission.INSPECT)
def show_agreement(project: str) -> ResponseReturnValue:
    filters = {name: request.args.get(name) or None for name in ("level", "category")}
    report = g.workspace.agreement.measure(project, **filters)
    return render_template(
        "agreement/index.html",
        report=report,
        filters=filters,
        measures=AGREEMENT_MEASURES,
        levels=list(MeasurementLevel),
    )


quality_blueprint = Blueprint("quality", __name__, url_prefix="/projects/<project>/quality")


@quality_blueprint.get("/")
@requires(Permission.REVIEW)
def show_quality(project: str) -> ResponseReturnValue:
    report = g.workspace.agreement.quality(project, quick=not request.args.get("all"))
    return render_template("quality/index.html", report=report)

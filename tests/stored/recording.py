"""Workspace calls as JSON data, so that a fixture carries both the calls and the results expected of later versions."""

import json
import math
from functools import reduce

from goldset.i18n import override_locale, translate
from goldset.serialization import to_jsonable


def make_call(method, *arguments, attributes=None, language="en", **keywords):
    """Describe `workspace.<method>(*arguments, **keywords)`. `attributes` selects part of each row of the result."""
    return {
        "method": method,
        "arguments": arguments,
        "keywords": keywords,
        "attributes": attributes,
        "language": language,
    }


def execute_call(workspace, call):
    """Return the result of `call` as JSON data."""
    result = reduce(getattr, call["method"].split("."), workspace)(*call["arguments"], **call["keywords"])
    if call["attributes"]:
        rows = getattr(result, "rows", result if isinstance(result, list | tuple) else [result])
        with override_locale(call["language"]):
            result = [{name: translate(getattr(row, name)) for name in call["attributes"]} for row in rows]
    return json.loads(json.dumps(to_jsonable(result), default=str))


def find_mismatches(expected, actual, path=""):
    """Yield each recorded value that `actual` lacks or changes. `actual` may have more keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_mismatches(value, actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, values in enumerate(zip(expected, actual, strict=True)):
            yield from find_mismatches(*values, f"{path}[{index}]")
    elif not is_equal(expected, actual):
        yield f"{path}: expected {expected!r:.300}; got {actual!r:.300}"


def is_equal(expected, actual):
    """Compare two values, floats with a tolerance because their last digits depend on the processor."""
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, rel_tol=1e-9, abs_tol=1e-12)
    return expected == actual


def summarize_workspace(workspace):
    """Return the hashes, members, runs and items of the project `ads`, as fixture 0001 records them."""
    ids = ("doomed", "007", "near-1", "claim-3", "new-0", "draft-0")
    items = [workspace.items.get("ads", id) for id in ids]
    return {
        "hashes": {release.version: release.hash for release in workspace.releases.list("ads")},
        "people": [[member.name, member.role, member.labelled] for member in workspace.people.list("ads")],
        "runs": [[run.name, run.version] for run in workspace.runs.list("ads")],
        "items": {
            item.id: [item.content.text, item.content.image, item.state, item.gold]
            + [entry.rationale for entry in (*item.annotations, *item.decisions)]
            for item in items
        },
    }

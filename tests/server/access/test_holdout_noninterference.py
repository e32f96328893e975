"""An engineer receives the same from two projects whose holdouts differ in their labels and pass the same gates.

Routes and workspace methods are discovered, so a new one is covered with no change here.
"""

import inspect
import itertools
import shutil
from annotationlib import Format
from collections.abc import Iterator, Mapping, Set
from contextlib import chdir
from dataclasses import fields, is_dataclass
from pathlib import Path
from pprint import pformat

from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from goldset.datasets.gold_set import GoldSet
from goldset.domain.enums import Category
from goldset.domain.releases import ExportContent
from goldset.errors import GoldsetError
from goldset.tabular.blocks import SCHEMA
from goldset.workspace.namespace import Namespace
from tests.server.access.route_crawler import RouteCrawler, diff_responses, extract_text, find_marker
from tests.server.access.seed_data import GOLD_IDS, HOLDOUT_MARKER, REQUEST_VALUES
from tests.support.serving import make_site

API = "/api/v1/projects/ads"
HOLDOUT_SIZE = 6
PREDICTED_FLAGS = [True, False] * (HOLDOUT_SIZE // 2)
# Each setting of the acceptance gates, and the result of a run that gets some but not all of the holdout right.
ACCEPTANCE_GATES = {"pending": [], "failed": ["accuracy>=0.99"], "passed": ["accuracy>=0.1"]}
SCORING_OPTIONS = [
    {"pick": "f2", "live_rate": 0.02, "beta": 3, "miss_cost": 5, "by": ["group"], "mistakes": None},
    {"gates": ["recall>=0.5"]},
    {"gates": ["holdout.recall>=0.5"]},
    {"gates": ["trap.fpr<=0.5"]},
    {"positive": ["OK"]},
    {"with_holdout": True},
    {"frozen": True},
    {"baseline": "run:1"},
]


def relabel_holdout(owner, holdout_ids, flags):
    """Set each item's annotations, label, and the category, clause, rationale and tag that follow from the label."""
    annotations = []
    for item_id, is_flagged in zip(holdout_ids, flags, strict=True):
        label, category, clause = ("NG", "violation", "A-1") if is_flagged else ("OK", "trap", "A-2")
        annotations.append(
            {"id": item_id, "annotator": "third", "label": label, "rationale": f"{HOLDOUT_MARKER} {label}"}
        )
        owner.items.decide(
            "ads", item_id, label=label, category=category, clauses=[clause], rationale=HOLDOUT_MARKER + label
        )
        owner.items.tag("ads", [item_id], f"{HOLDOUT_MARKER}-{label}")
    owner.imports.add("ads", annotations)


def make_predictions(holdout_ids, margin):
    flags = dict.fromkeys(GOLD_IDS, True) | dict(zip(holdout_ids, PREDICTED_FLAGS, strict=True))
    return [
        {"id": item_id, "score": 0.5 + (margin + index / 1000) * (1 if is_flagged else -1)}
        for index, (item_id, is_flagged) in enumerate(flags.items())
    ]


def submit_runs(crawler, owner, holdout_ids):
    """Score each split under each setting of the acceptance gates, and under one with every kind of option."""
    for index, (expected_status, gates) in enumerate(ACCEPTANCE_GATES.items()):
        owner.projects.change_settings("ads", acceptance_gates=gates)
        rows = make_predictions(holdout_ids, margin=0.1 * (index + 1))
        content = "id,score\n" + "".join(f"{row['id']},{row['score']}\n" for row in rows)
        file_id = crawler.send_request("POST", f"{API}/files?name=run-{index}.csv", data=content).json["id"]
        for split in ("public", "holdout", "all"):
            body = {"predictions": [file_id], "split": split}
            assert crawler.send_request("POST", f"{API}/releases/v2/scores", json=body).json["error"] is None
            for options in SCORING_OPTIONS if expected_status == "failed" else ():
                crawler.send_request("POST", f"{API}/releases/v2/scores", json=body | options)
            crawler.send_request(
                "POST", f"{API}/releases/v2/comparisons", json=body | {"predictions": [file_id, "run:1"]}
            )
        submissions = owner.runs.get_holdout_status("ads").submissions
        assert max(submissions, key=lambda submission: submission.run_id).status == expected_status


def request_other_resources(crawler, holdout_ids):
    """Send the queries and bodies that the route crawl has no values for."""
    for category in Category:
        crawler.send_request("GET", f"{API}/agreement?category={category}")
        crawler.send_request("GET", f"/projects/ads/agreement?category={category}")
        crawler.send_request("GET", f"/projects/ads/releases/v2/items?holdout=1&category={category}")
    for guess in (
        {"category": "trap"},
        {"gold": "NG"},
        {"annotator": "third", "label": "OK"},
        {"tags": f"{HOLDOUT_MARKER}-NG"},
    ):
        for options in ({"dry_run": True}, {"dry_run": True, "update": True}, {}):
            rows = [{"id": item_id, **guess} for item_id in holdout_ids]
            crawler.send_request("POST", f"{API}/items", json={"rows": rows, **options})
    exports = [{"format": "zip"}, *({"format": "csv", "content": content} for content in ExportContent)]
    for options, with_holdout in itertools.product(exports, (False, True)):
        crawler.send_request("POST", f"{API}/releases/v2/exports", json=options | {"with_holdout": with_holdout})


def describe_value(value):
    """Return all the data that can be read from a workspace method's result."""
    if isinstance(value, GoldSet):
        return [value.hash, value.manifest, {name: value.read_column(name).to_pylist() for name in SCHEMA.names}]
    if is_dataclass(value):
        return {field.name: describe_value(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: describe_value(child) for key, child in value.items()}
    if isinstance(value, list | tuple | Iterator | Set):
        return [describe_value(child) for child in (sorted(value) if isinstance(value, Set) else value)]
    return extract_text(value.read_bytes()) if isinstance(value, Path) and value.is_file() else value


def call_workspace_methods(engineer, values):
    """Yield each call that can be made from `values`, and its result or error."""
    for area_name in dir(engineer):
        if area_name == "accounts" or not isinstance(area := getattr(engineer, area_name), Namespace):
            continue  # an account has no project data, and its methods would end the engineer's sessions
        for method_name in (name for name in dir(type(area)) if not name.startswith("_")):
            method = getattr(area, method_name)
            parameters = inspect.signature(method, annotation_format=Format.FORWARDREF).parameters.values()
            names = [item.name for item in parameters if item.default is item.empty and item.kind != item.VAR_KEYWORD]
            for arguments in itertools.product(*(values.get(name, [None]) for name in names)):
                try:
                    result = describe_value(method(**dict(zip(names, arguments, strict=True))))
                except GoldsetError as error:
                    result = error.to_dict()
                yield f"{area_name}.{method_name}{arguments}", repr(result)


def collect_responses(workspace, holdout_ids, flags, output_directory):
    owner = workspace.acting_as("owner")
    relabel_holdout(owner, holdout_ids, flags)
    owner.releases.create("ads", "v2", holdout=0.4)
    owner.runs.add("ads", "v2", make_predictions(holdout_ids, margin=0.4), split="all", name="owner's")
    corpus = "\n\n".join(content.text for _, content in owner.releases.gold("ads", "v2").iter_contents())
    site = make_site(workspace)
    crawler = RouteCrawler(site, "engineer", REQUEST_VALUES | {"id": holdout_ids[:2]})
    with chdir(output_directory):
        Path("corpus.txt").write_text(corpus, encoding="utf-8")
        workspace.scans.run("ads", "v2", ["corpus.txt"], workers=1)
        submit_runs(crawler, owner, holdout_ids)
        # Exactly the flagged items now rest on an earlier version of a clause.
        owner.policy.write("ads", "A-1", title="Clause A-1", text="A stricter rule.", replaces=1)
        request_other_resources(crawler, holdout_ids)
        run_ids = [run.id for run in owner.runs.list("ads")]
        values = REQUEST_VALUES | {
            "id": [*holdout_ids[:2], 1],
            "run": run_ids,
            "runs": [[1, 3], [2, 4]],
            "kind": ["contaminated"],
        }
        values |= {"before": ["v1", 2], "after": ["v2", 4], "path": ["export.jsonl"], "rows": [[[0, 0], [5, 5]]]}
        values |= {name: [make_predictions(holdout_ids, margin=0.1)] for name in ("source", "verdicts")}
        values["predictions"] = ["run:1", "run:2"]
        crawler.visit_all_routes()
        crawler.responses += call_workspace_methods(workspace.acting_as("engineer"), values)
    shutil.rmtree(output_directory)
    return crawler, workspace.releases.get("ads", "v2").hash


def test_engineer_responses_do_not_depend_on_holdout_labels(open_deterministic_workspace, holdout, tmp_path):
    def collect_for_flags(flags):
        (output_directory := tmp_path / "output").mkdir()
        return collect_responses(open_deterministic_workspace(), holdout, flags, output_directory)

    reference_flags = [True] * HOLDOUT_SIZE
    reference, reference_hash = collect_for_flags(reference_flags)
    assert find_marker(reference, HOLDOUT_MARKER) == {}
    assert {"releases.gold('ads', 'v2')", "GET /projects/ads/releases/v2/items"} <= find_marker(
        reference, holdout[0]
    ).keys()

    @settings(max_examples=1, phases=[Phase.generate])
    @given(st.lists(st.booleans(), min_size=HOLDOUT_SIZE, max_size=HOLDOUT_SIZE).filter(any))
    def assert_same_responses(flags):
        assume(flags not in (reference_flags, PREDICTED_FLAGS, [not flag for flag in PREDICTED_FLAGS]))
        crawler, release_hash = collect_for_flags(flags)
        assert release_hash != reference_hash
        assert not (changed := diff_responses(reference, crawler)), pformat(changed, width=200)
        assert [request for request, _ in crawler.responses] == [request for request, _ in reference.responses]

    assert_same_responses()

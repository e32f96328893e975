"""Annotators and engineers never receive hidden data.

Hidden text is detected by markers. A label or a category is a common word, so those are tested with two projects that
differ in nothing else: the user must receive the same responses from both.
"""

from pprint import pformat

from goldset.domain.releases import ExportContent, ExportFormat
from tests.server.access.route_crawler import RouteCrawler, diff_responses, find_marker
from tests.server.access.seed_data import (
    ANNOTATOR_HIDDEN_MARKER,
    GOLD_IDS,
    HOLDOUT_MARKER,
    OPEN_IDS,
    REQUEST_VALUES,
    decide_items,
    import_annotations,
)
from tests.support.serving import make_site


def fetch_item_as_owner(site, id):
    crawler = RouteCrawler(site, "owner", REQUEST_VALUES)
    crawler.send_request("GET", "/api/v1/projects/ads/item", query_string={"id": id})
    return crawler


def test_annotator_receives_no_hidden_data(open_deterministic_workspace):
    crawlers, owner_crawlers = [], []
    for is_flipped in (False, True):
        workspace = open_deterministic_workspace()
        owner = workspace.acting_as("owner")
        import_annotations(owner, [*GOLD_IDS, *OPEN_IDS[:-1]], is_flipped=is_flipped, rationale=ANNOTATOR_HIDDEN_MARKER)
        decide_items(owner, GOLD_IDS, is_flipped=is_flipped, rationale=ANNOTATOR_HIDDEN_MARKER)
        owner.items.set_category("ads", OPEN_IDS, "violation" if is_flipped else "safe")
        owner.releases.create("ads", "v2", holdout=0.4, skip_unsettled=True)
        owner.runs.add(
            "ads",
            "v2",
            [{"id": id, "prediction": "NG" if is_flipped else "OK"} for id in GOLD_IDS],
            name=ANNOTATOR_HIDDEN_MARKER,
        )
        site = make_site(workspace)
        crawlers.append(RouteCrawler(site, "annotator", REQUEST_VALUES).visit_all_routes())
        owner_crawlers.append(fetch_item_as_owner(site, GOLD_IDS[0]))

    assert find_marker(crawlers[0], ANNOTATOR_HIDDEN_MARKER) == {}
    assert not (diffs := diff_responses(*crawlers)), pformat(diffs)
    assert {"POST /api/v1/projects/ads/next", "GET /projects/ads/desk"} <= find_marker(
        crawlers[0], "Visible text"
    ).keys()
    assert find_marker(owner_crawlers[0], ANNOTATOR_HIDDEN_MARKER) != {} != diff_responses(*owner_crawlers)


def test_engineer_receives_no_holdout_labels(open_deterministic_workspace, holdout):
    crawlers, owner_crawlers = [], []
    for is_flipped in (False, True):
        workspace = open_deterministic_workspace()
        owner = workspace.acting_as("owner")
        import_annotations(owner, holdout, is_flipped=is_flipped, rationale=HOLDOUT_MARKER)
        decide_items(owner, holdout, is_flipped=is_flipped, rationale=HOLDOUT_MARKER)
        owner.releases.create("ads", "v2", holdout=0.4)
        site = make_site(workspace)
        crawlers.append(RouteCrawler(site, "engineer", REQUEST_VALUES | {"id": holdout}))
        request_release_resources(crawlers[-1], holdout[0])
        crawlers[-1].visit_all_routes()
        owner_crawlers.append(fetch_item_as_owner(site, holdout[0]))

    assert find_marker(crawlers[0], HOLDOUT_MARKER) == {}
    assert not (diffs := diff_responses(*crawlers)), pformat(diffs)
    assert any("/files/" in request for request in find_marker(crawlers[0], holdout[0]))
    assert find_marker(owner_crawlers[0], HOLDOUT_MARKER) != {} != diff_responses(*owner_crawlers)


def request_release_resources(crawler, holdout_id):
    for guess in ({"category": "trap"}, {"annotator": f"{ANNOTATOR_HIDDEN_MARKER}-import", "label": "OK"}):
        for options in ({"dry_run": True}, {"dry_run": True, "update": True}):
            crawler.send_request(
                "POST", "/api/v1/projects/ads/items", json={"rows": [{"id": holdout_id, **guess}], **options}
            )
    # One prediction for every item, so that the overall metrics, which an engineer may have, match in both projects.
    predictions = "id,prediction,score\n" + "".join(f"{id},NG,0.9\n" for id in GOLD_IDS)
    file_id = crawler.send_request("POST", "/api/v1/projects/ads/files?name=all-ng.csv", data=predictions).json["id"]
    for route, sources in {"scores": [file_id], "comparisons": [file_id, "run:1"]}.items():
        body = {"predictions": sources, "by": ["group"], "mistakes": None}
        assert (
            crawler.send_request("POST", f"/api/v1/projects/ads/releases/v2/{route}", json=body).json["error"] is None
        )
    exports = [{"format": value} for value in ExportFormat] + [
        {"format": "csv", "content": value} for value in ExportContent
    ]
    for options in [*exports, {"with_holdout": True}, {"content": "inputs", "with_holdout": True}]:
        crawler.send_request("POST", "/api/v1/projects/ads/releases/v2/exports", json=options)

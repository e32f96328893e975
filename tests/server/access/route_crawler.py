"""Discovers every route of the pages and the API, and calls each as one user. A new route is covered automatically."""

import difflib
import io
import itertools
import re
import zipfile
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import pyarrow.parquet
from bs4 import BeautifulSoup, SoupStrainer

from tests.server.access.seed_data import PROBE_ID
from tests.support.web import make_session_cookie

_MAX_LINKS_PER_PATH = 6
_NONDETERMINISTIC_PATTERN = re.compile(r'(?<=name="csrf_token" value=")[^"]+|\d{4}-\d\d-\d\dT[\d:.]+')


@dataclass(frozen=True, repr=False)
class Route:
    app: object
    rule: object
    method: str

    def __repr__(self):
        return f"{self.method} {self.rule.rule}"

    @property
    def permission(self):
        return getattr(self.app.view_functions[self.rule.endpoint], "permission", None)

    @property
    def is_api(self):
        return "site" not in self.app.extensions

    @property
    def area(self):
        return self.rule.endpoint.partition(".")[0]

    def build_urls(self, values):
        """Return a URL for each combination of the `values` of the route's variables."""
        names = sorted(self.rule.arguments)
        choices = [[1, 2] if f"<int:{name}>" in self.rule.rule else values.get(name, ["x"]) for name in names]
        adapter = self.app.url_map.bind("localhost")
        return [
            adapter.build(self.rule.endpoint, dict(zip(names, combination, strict=True)), method=self.method)
            for combination in itertools.product(*choices)
        ]

    def build_request(self, values):
        """Return request options that are as valid as `values` allows.

        The API rejects unknown names, so its OpenAPI document selects the fields.
        """
        first_values = {name: entry[0] for name, entry in values.items()}
        if not self.is_api:
            return {
                "query_string": first_values,
                "data": {**first_values, "file": _make_csv_upload()} if self.method != "GET" else None,
            }
        document = _get_openapi_document(self.app)
        path = self.rule.rule.replace("<int:", "<").replace("<", "{").replace(">", "}")
        operation = document["paths"].get(path, {}).get(self.method.lower(), {})
        query = {
            entry["name"]: first_values[entry["name"]] for entry in operation.get("parameters", ()) if entry["required"]
        }
        for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
            if "$ref" not in content["schema"]:
                return {"query_string": query, "data": _make_csv_upload()[0].read()}
            schema = document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]]
            names = schema.get("required", ())
            if "json" not in media_type:
                return {"query_string": query, "data": dict.fromkeys(names, _make_csv_upload())}
            names = schema["properties"] if "assignment" in names else names
            return {"query_string": query, "json": {name: first_values[name] for name in names if name in first_values}}
        return {"query_string": query}


def list_routes(site):
    """Return every route of `site`, GET routes first."""
    routes = [
        Route(app, rule, method)
        for app in (site, site.extensions["site"].api)
        for rule in app.url_map.iter_rules()
        for method in sorted(rule.methods - {"HEAD", "OPTIONS"})
        if rule.endpoint != "static"
    ]
    return sorted(routes, key=lambda route: route.method != "GET")


def make_authenticated_client(site, name):
    """Return a client with the user's session, CSRF token and API token, or an anonymous one if `name` is None."""
    client, (cookie, csrf) = site.test_client(), make_session_cookie(site, name)
    client.set_cookie(site.config["SESSION_COOKIE_NAME"], cookie)
    client.environ_base["HTTP_X_CSRFTOKEN"] = csrf
    if name is not None:
        token = site.extensions["workspace"].acting_as(name).accounts.create_token()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    return client


class RouteCrawler:
    """Records all that one user receives. `responses` holds each request, and its response as text."""

    def __init__(self, site, name, values):
        self.site, self.values, self.client = site, values, make_authenticated_client(site, name)
        self.responses = []
        self._followed = {}

    def visit_all_routes(self):
        """Request each route with valid and with empty input, and follow the links in the responses."""
        for route in list_routes(self.site):
            ends_session = route.method != "GET" and route.area in ("auth", "account")
            for url in [] if ends_session else route.build_urls(self.values):
                if self.send_request(route.method, url, **route.build_request(self.values)).status_code != 403:
                    self.send_request(route.method, url)
                    if not route.is_api and route.method != "GET":
                        self.send_request(
                            route.method,
                            url,
                            headers={"Accept": "application/json"},
                            **route.build_request(self.values),
                        )
        return self

    def send_request(self, method, url, **options):
        response = self.client.open(url, method=method, **options)
        headers = "\n".join(f"{name}: {value}" for name, value in response.headers if name in _RECORDED_HEADERS)
        self.responses.append((f"{method} {url}", f"{response.status_code}\n{headers}\n{extract_text(response.data)}"))
        for link in _list_links(response):
            self._follow_link(link)
        return response

    def _follow_link(self, link):
        parts = urlsplit(link)
        if parts.netloc or not parts.path.startswith(("/projects", "/api")):
            return
        followed_links = self._followed.setdefault(parts.path, set())
        if link not in followed_links and len(followed_links) < _MAX_LINKS_PER_PATH:
            followed_links.add(link)
            self.send_request("GET", link)


_RECORDED_HEADERS = ("Location", "Content-Disposition", "Content-Type", "ETag")


def diff_responses(first_crawler, second_crawler):
    diffs = {}
    for (request, first_text), (_, second_text) in zip(first_crawler.responses, second_crawler.responses, strict=False):
        lines = [
            _NONDETERMINISTIC_PATTERN.sub("", text).replace(",", ",\n").splitlines()
            for text in (first_text, second_text)
        ]
        if lines[0] != lines[1]:
            diffs[request] = [line for line in difflib.unified_diff(*lines, n=0) if line[0] in "+-"][2:8]
    return diffs


def find_marker(crawler, marker):
    matches = {
        request: re.search(f".{{0,60}}{marker}.{{0,40}}", text.replace(PROBE_ID, ""))
        for request, text in crawler.responses
    }
    return {request: match[0] for request, match in matches.items() if match}


def extract_text(data):
    """Return `data` as text, unpacking zips, workbooks and Parquet files."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return "\n".join(f"{name}\n{extract_text(archive.read(name))}" for name in archive.namelist())
    if data.startswith(b"PAR1"):
        table = pyarrow.parquet.read_table(io.BytesIO(data))
        return f"{table.schema.metadata}\n{table.to_pylist()}"
    return data.decode(errors="replace")


def _list_links(response):
    if response.location:
        return [response.location]
    if response.status_code == 202 and (file := (response.json["result"] or {}).get("file")):
        return [f"/api/v1/projects/ads/files/{file['id']}"]
    if response.status_code != 200 or response.mimetype != "text/html":
        return []
    page = BeautifulSoup(response.text, "html.parser", parse_only=SoupStrainer(["a", "img"]))
    return [element.get("href") or element.get("src") or "" for element in page.find_all(["a", "img"])]


def _make_csv_upload():
    return io.BytesIO(b"id,text\nnew,A new item\n"), "new.csv"


@cache
def _get_openapi_document(api):
    return api.test_client().get("/api/v1/openapi.json").json

"""Follows the demo's links, so that a new page is checked automatically."""

from urllib.parse import parse_qsl, urljoin, urlsplit

from bs4 import BeautifulSoup

from goldset.workspace.demo import MEMBER_ROLES, OWNER
from tests.support.web import PageClient


def crawl_demo(app, language="en"):
    """Yield (user name, URL, route, page) once for each role, route and set of query parameters."""
    workspace = app.extensions["workspace"]
    roles = {role: name for name, role in MEMBER_ROLES.items()}
    annotator = workspace.acting_as(roles["annotator"])
    assigned_item = annotator.desk.next("demo")
    annotator.desk.submit("demo", assignment=assigned_item.assignment, label="OK", confidence=4)
    workspace.accounts.change(OWNER, is_admin=True)
    workspace.policy.publish("demo", "ad-109", "HEALTH-1")
    workspace.policy.write("demo", "HEALTH-1", title="治療の効果")
    for name in (*roles.values(), None):
        yield from _crawl_as_user(app, name, language)


def _crawl_as_user(app, name, language):
    client, routes = PageClient(app, name, language).client, app.url_map.bind("localhost")
    pending_urls, seen = ["/"], set()
    while pending_urls:
        url = pending_urls.pop(0)
        parts = urlsplit(url)
        route = routes.match(parts.path)[0]
        # A filter's value changes only the rows, but a word such as `?view=errors` may be another page.
        page_key = route, frozenset((key, value if value.isalpha() else "") for key, value in parse_qsl(parts.query))
        if page_key in seen or sum(route == seen_route for seen_route, _ in seen) >= 6:
            continue
        seen.add(page_key)
        with client.get(url) as response:
            assert response.status_code < 400, f"{name} was given a link to {url}"
            if response.location:
                pending_urls.insert(0, response.location)
            elif response.mimetype == "text/html" and "Content-Disposition" not in response.headers:
                page = BeautifulSoup(response.text, "html.parser")
                yield name, url, route, page
                links = (urljoin(url, link["href"]).partition("#")[0] for link in page.select("a[href]"))
                pending_urls += [link for link in links if link.startswith("/") and not link.startswith("/api/")]

"""Helpers that use the import pages as a browser would."""

import io

IMPORT_URL = "/projects/ads/import/"


def upload_file(client, data, name="items.csv", url=IMPORT_URL, **fields):
    return client.post(url, {"file": (io.BytesIO(data.encode() if isinstance(data, str) else data), name), **fields})


def submit_review(client, page, *, store=False, status=200, **changes):
    """Submit the review form as a browser would. Each change is keyed by its field's label or name."""
    form = page.main.form
    data = {element["name"]: element["value"] for element in form.select("input[type=hidden], input[checked]")}
    data |= {
        element["name"]: (element.select_one("[selected]") or element.option)["value"]
        for element in form.select("select")
    }
    names = {label.get_text(strip=True): label["for"] for label in form.select("label[for]")}
    data |= {names.get(name, name): value for name, value in changes.items()}
    return client.post(page.url, data | ({"store": "1"} if store else {}), status)


def get_tiles(page):
    return {tile.dt.text: tile.dd.text for tile in page.select(".tile")}

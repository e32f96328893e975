"""Reading forms from rendered pages."""


def read_form(page, selector):
    """Return the action URL of the form at `selector`, and the values that a browser would submit for it."""
    form = page.select_one(selector)
    values = {}
    for control in form.select("input[name], textarea[name], select[name]"):
        if control.get("type") in ("radio", "checkbox") and not control.has_attr("checked"):
            continue
        selected = control.select_one("option[selected]") or control.select_one("option") or control
        values.setdefault(control["name"], []).append(selected.get("value", selected.text.removeprefix("\r\n")))
    del values["csrf_token"]
    return form.get("action", page.url), values


def get_error_fields(page):
    """Return the ids of the fields that the page's error summary links to."""
    return [link["href"].removeprefix("#") for link in page.select(".error-summary a")]

"""Rendering of policy Markdown. Raw HTML is escaped, and the output loads no external resource."""

from functools import cache, lru_cache

from markupsafe import Markup
lazy from markdown_it import MarkdownIt


@lru_cache(maxsize=4096)
def render_markdown(text: str, inline: bool = False) -> Markup:
    """Return `text` as HTML. If `inline` is True, block elements are not parsed."""
    parser = _get_parser()
    tokens = parser.parseInline(text) if inline else parser.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # a table's alignment, which the content security policy forbids
        if token.type.startswith("heading"):  # demoted to preserve the page's heading hierarchy
            token.tag = "p"
            token.attrs = {"class": "caption"} if token.nesting > 0 else {}
    return Markup(parser.renderer.render(tokens, parser.options, {}))


@cache
def _get_parser() -> MarkdownIt:
    return MarkdownIt("js-default", {"breaks": True}).disable(["image", "reference"])

"""Read a policy from a table, or from Markdown in which each clause is a heading that starts with its code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from os import PathLike

from markdown_it import MarkdownIt
from markdown_it.token import Token

from goldset.domain import limits
from goldset.domain.enums import find_category
from goldset.domain.policy import Clause, PolicyDocument, validate_clause, validate_markdown
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.tabular.columns import SYNONYMS, find_column, format_names, normalize_heading
from goldset.tabular.reader import Source, read_table
from goldset.tabular.sources import Upload, load_file, to_utf8
from goldset.tabular.table import ErrorCollector, Table, format_file_location

_HEADING = re.compile(
    r"\[?(?P<code>第\w{1,6}?条(?:の\d+)?|[^\s:：\]]+)\]?[\s:：]*(?:[-–—]\s+)?(?P<title>.*)", re.DOTALL
)
_NUMBERED_CODE = re.compile(r"[a-z§._-]*\d[a-z\d._-]*|[^\W\d]+[-_]\d[\d.]*|第.+条(?:の\d+)?")
_UPPERCASE_CODE = re.compile(r"\[[A-Z_-]+\]|[A-Z_-]{2,}[:：]")
_EXAMPLE_HEADINGS = ("example", "examples", "例", "具体例", "事例")
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+")
_HEADINGS_BY_ROLE = {
    "code": ("コード", "条項コード", "条項番号", "clause_code", "clause_id", "id", "clauses"),
    "title": ("タイトル", "見出し", "name", "名称", "条項名", "heading"),
    "text": ("description", "説明", "definition", "定義", "rule", "ルール", "基準", "policy", "clauses"),
    "examples": _EXAMPLE_HEADINGS,
}
_ITEM_TEXT_HEADINGS = {
    normalize_heading(name) for name in ("ad_text", "広告文", "広告テキスト", "prompt", "プロンプト")
}


@dataclass
class _Section:
    code: str
    title: str
    level: int
    line: int
    text: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)


def read_policy(source: Source, labels: Sequence[str], *, encoding: str | None = None) -> PolicyDocument:
    """Read a policy from `source`.

    In Markdown, a list entry that starts with one of `labels` and a colon is an example.
    """
    if isinstance(source, str | PathLike | Upload):
        source = load_file(source)
        if len(source.data) > limits.POLICY_BYTES:
            limit = limits.POLICY_BYTES // 10**6
            message = msg("{file} is larger than the limit of {limit} MB for a policy.", file=source.name, limit=limit)
            raise InvalidInputError(message, field="file")
        if source.suffix in (".md", ".markdown", ".txt", ""):
            text = to_utf8(source, encoding).decode()
            if source.suffix.startswith(".m") or re.search("(?m)^#+ ", text):
                return _from_markdown(source.name, text, labels)
    return _from_table(read_table(source, encoding=encoding), labels)


def _from_table(table: Table, labels: Sequence[str]) -> PolicyDocument:
    columns: dict[str, str | None] = {}
    for role, fallbacks in _HEADINGS_BY_ROLE.items():
        columns[role] = find_column(table, role, fallbacks=fallbacks, excluded=list(columns.values()))
    labels_by_heading = {normalize_heading(label + word): label for label in labels for word in _EXAMPLE_HEADINGS}
    labels_by_column = {
        name: labels_by_heading[normalize_heading(name)]
        for name in table.header
        if normalize_heading(name) in labels_by_heading
    }
    # Without a text column, an unrecognized column probably holds the rules, which would be lost.
    is_every_column_used = set(table.header) <= {*columns.values(), *labels_by_column}
    if not columns["code"] or not (columns["text"] or (columns["title"] and is_every_column_used)) or not len(table):
        raise InvalidInputError(
            msg(
                "{file} needs a row for each clause, under the headings code and text. Its columns are: {columns}.",
                file=table.name,
                columns=format_names(table.header),
            ),
            field="file",
        )
    if not (columns["title"] or columns["examples"] or labels_by_column) and _is_item_table(
        table, columns["code"], labels
    ):
        message = msg(
            "{file} looks like items, not a policy. If it is a policy, change the heading {column!r} to code.",
            file=table.name,
            column=columns["code"],
        )
        raise InvalidInputError(message, field="file")
    located_clauses = []
    for index, row in enumerate(table.iter_rows()):
        code, title, text, examples = (row[name] if name else "" for name in columns.values())
        labelled_examples = [
            f"{label}: {line}"
            for name, label in labels_by_column.items()
            for line in row[name].splitlines()
            if line.strip()
        ]
        located_clauses.append(
            (table.format_location(index), Clause(code, title, text, [examples, *labelled_examples]))
        )
    return PolicyDocument("", _validate_clauses(table.name, located_clauses))


def _is_item_table(table: Table, code_column: str, labels: Sequence[str]) -> bool:
    """Return True if `table` looks like items, which also have ids and text.

    Imported as clauses, they would be permanently visible to every annotator.
    """
    if normalize_heading(code_column) not in SYNONYMS["id"]:
        return False
    normalized_labels = set(map(normalize_text, labels))
    value_sets = (
        {normalize_text(cell) for cell in table[name].to_pylist()} - {""}
        for name in table.header
        if name != code_column
    )
    return any(normalize_heading(name) in _ITEM_TEXT_HEADINGS for name in table.header) or any(
        values and (values <= normalized_labels or all(map(find_category, values))) for values in value_sets
    )


def _from_markdown(name: str, text: str, labels: Sequence[str]) -> PolicyDocument:
    # Japanese text often has a full-width space after the `#` marks, which Markdown does not accept.
    lines = re.split("\r\n|\r|\n", re.sub("(?m)^(#+)\u3000", r"\1 ", text))
    example_prefixes = {*map(normalize_text, labels), *_EXAMPLE_HEADINGS, "ng", "ok", "ng例", "ok例"}
    preamble = current = _Section("", "", 0, 0)
    sections, is_in_examples = [], False
    for token, heading, block in _iter_blocks(lines):
        if heading is None:
            is_example = token.type == "list_item_open" and current is not preamble
            entry = _BULLET.sub("", " ".join(map(str.strip, block)), count=1).strip()
            if is_example and (
                is_in_examples or normalize_text(entry).partition(":")[0].strip("* ") in example_prefixes
            ):
                current.examples.append(entry)
            elif current is not preamble and normalize_text(entry).strip("*: ") in _EXAMPLE_HEADINGS:
                is_in_examples = True
            else:
                current.text += block
            continue
        level = int(token.tag[1])
        is_in_examples = level > current.level > 0 and normalize_text(heading).strip("*: ") in _EXAMPLE_HEADINGS
        if code_and_title := _parse_clause_heading(heading):
            sections.append(current := _Section(*code_and_title, level, (token.map or [0])[0] + 1))
        elif not is_in_examples:
            current = current if level > current.level else preamble
            current.text += block
    located_clauses = [
        (
            format_file_location(name, "line", section.line),
            Clause(section.code, section.title, "\n".join(section.text), section.examples),
        )
        for section in sections
    ]
    return PolicyDocument(
        validate_markdown("\n".join(preamble.text), field="file"), _validate_clauses(name, located_clauses)
    )


def _iter_blocks(lines: list[str]) -> Iterator[tuple[Token, str | None, list[str]]]:
    """Yield the token, heading text (or None) and lines of each top-level block or list entry.

    The document's title, a leading `h1` that is the only one, is omitted.
    """
    tokens = MarkdownIt().disable("inline").parse("\n".join(lines))
    starts = [
        (token.map[0], token, next_token.content if token.type == "heading_open" else None)
        for token, next_token in pairwise([*tokens, Token("end", "", 0)])
        if token.map and token.level == (token.type == "list_item_open") and not token.type.endswith("list_open")
    ]
    levels = [token.tag for _, token, heading in starts if heading is not None]
    if len(levels) > 1 and levels.count("h1") == 1 and starts[0][1].tag == "h1":
        del starts[0]
    ends = [start for start, _, _ in starts[1:]] + [len(lines)]
    for (start, token, heading), end in zip(starts, ends, strict=False):
        yield token, heading, lines[start:end]


def _parse_clause_heading(heading: str) -> tuple[str, str] | None:
    """Return the clause code and title in `heading`, or None if it does not start with a code."""
    heading = heading.replace("**", "").replace("`", "").replace("\\", "")
    match = _HEADING.fullmatch(heading)
    if match and (_NUMBERED_CODE.fullmatch(normalize_text(match["code"])) or _UPPERCASE_CODE.match(heading)):
        return match["code"].rstrip(".．"), match["title"]
    return None


def _validate_clauses(name: str, located_clauses: Sequence[tuple[str, Clause]]) -> tuple[Clause, ...]:
    if not located_clauses:
        raise InvalidInputError(
            msg("{file} has no clause. Start each with a heading and a code, such as: ## HEALTH-1 Cures", file=name),
            field="file",
        )
    errors = ErrorCollector(name)
    clauses: dict[str, Clause] = {}
    for location, clause in located_clauses:
        try:
            valid_clause = validate_clause(clause)
        except InvalidInputError as error:
            errors.add_error(location, error.message)
            continue
        if clauses.setdefault(normalize_text(valid_clause.code), valid_clause) is not valid_clause:
            errors.add_error(location, msg("The code {code!r} is used twice.", code=valid_clause.code))
    errors.raise_if_any()
    return tuple(clauses.values())

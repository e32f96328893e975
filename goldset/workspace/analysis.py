"""The `goldset.agreement` and `goldset.contamination` functions."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from os.path import isfile
from typing import Any

from goldset.domain.arguments import validate_arguments, validate_value
from goldset.domain.releases import find_release_reference
from goldset.domain.reporting import Progress, ignore_progress
from goldset.domain.text import split_list
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
lazy from goldset.interrater.files import measure_file_agreement
lazy from goldset.interrater.report import AgreementReport
lazy from goldset.overlap.corpus import find_files
lazy from goldset.overlap.result import Contamination
lazy from goldset.overlap.scan import scan_corpus
lazy from goldset.tabular.reader import Source
lazy from goldset.workspace.gold import DatabaseInput, GoldInput, load_gold
lazy from goldset.workspace.root import open_or_reuse_workspace

_FILE_NAME_PATTERN = re.compile(r"[/\\]|^-$|\.(csv|tsv|txt|jsonl?|ndjson|xlsx?|parquet|gz|zip)$", re.IGNORECASE)


@validate_arguments
def agreement(
    source: Source,
    *,
    db: DatabaseInput = None,
    level: str | None = None,
    category: str | None = None,
    id: str | None = None,
    annotators: str | Sequence[str] | None = None,
    annotator: str | None = None,
    label: str | None = None,
    labels: str | Sequence[str] | None = None,
    positive: str | Sequence[str] | None = None,
    clause_columns: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> AgreementReport:
    """Measure inter-annotator agreement in a file, a DataFrame or a project. Only a project name opens the database.

    `level` is `nominal`, `ordinal` or `interval`. `category` applies to a project, and the options after it to a file.
    In a wide table, `annotators` names each annotator's column. In a long table, `annotator` and `label` name the
    columns, and `clause_columns` can name a column of 1, 0 or empty for each clause.
    """
    options: dict[str, Any] = {"id": id, "annotator": annotator, "label": label, "encoding": encoding, "sheet": sheet}
    lists = {"annotators": annotators, "labels": labels, "positive": positive, "clause_columns": clause_columns}
    for name, value in lists.items():
        options[name] = split_list(value) if isinstance(value, str) else value
    if isinstance(source, str) and not isfile(source) and not _FILE_NAME_PATTERN.search(source):  # noqa: PTH113
        return _measure_project_agreement(
            source, db, level, category, [name for name, value in options.items() if value is not None]
        )
    if category is not None:
        raise InvalidInputError(
            msg("{category} is for a project. Import the file first.", category=param("category")), field="category"
        )
    return measure_file_agreement(source, level=level, **options)


def _measure_project_agreement(
    name: str, db: DatabaseInput, level: str | None, category: str | None, file_options: list[str]
) -> AgreementReport:
    if file_options:
        message = msg(
            "There is no file named {name!r}, and a project takes no {parameter}.",
            name=name[:100],
            parameter=param(file_options[0]),
        )
        raise InvalidInputError(message, field=file_options[0])
    with open_or_reuse_workspace(db) as workspace:
        return workspace.agreement.measure(name, level=level, category=category)


@validate_arguments
def contamination(
    gold: GoldInput,
    *corpus: str | PathLike[str] | Iterable[str | PathLike[str]],
    db: DatabaseInput = None,
    id: str | None = None,
    text: str | None = None,
    fields: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    gold_encoding: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    keep: bool = True,
    with_holdout: bool = False,
    progress: Progress = ignore_progress,
) -> Contamination:
    """Find gold items in a corpus: files, directories and globs of text, JSONL, CSV or Parquet.

    `gold` is `project@version`, an export, a table or a DataFrame. A stored release's result is saved with it unless
    `keep` is False, and the passages that match its holdout items are empty unless `with_holdout` is True. `encoding`
    applies to the corpus. `scheduler` is the address of a Dask scheduler whose workers can read the same paths.
    """
    path_lists = [validate_value("corpus", entry, Iterable[str | PathLike[str]]) for entry in corpus]
    paths = [fspath(path) for entry in path_lists for path in entry]
    options: dict[str, Any] = {"encoding": encoding, "workers": workers, "scheduler": scheduler, "progress": progress}
    if reference := find_release_reference(gold):
        with open_or_reuse_workspace(db) as workspace:
            return workspace.scans.run(*reference, paths, keep=keep, with_holdout=with_holdout, **options)
    gold_set = load_gold(gold, id=id, text=text, fields=fields, sheet=sheet, encoding=gold_encoding, need_gold=False)
    return scan_corpus(gold_set, find_files(paths), corpus=paths, **options)

"""Loads any GOLD argument as a `GoldSet`."""

import re
import weakref
from collections.abc import Sequence
from functools import partial
from os.path import lexists

from goldset.datasets.gold_set import GoldSet
from goldset.datasets.reader import apply_gold_options, read_gold
from goldset.domain.arguments import validate_arguments
from goldset.domain.releases import find_release_reference
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.settings import DatabaseLocation
from goldset.tabular.reader import Source
lazy from goldset.importers.gold_fields import read_gold_fields
lazy from goldset.workspace.root import Workspace, open_workspace

type GoldInput = Source | GoldSet
# An alias is evaluated on demand, so a signature that uses it does not import the database code.
type DatabaseInput = DatabaseLocation | Workspace | None


@validate_arguments
def load_gold(
    source: GoldInput,
    *,
    db: DatabaseInput = None,
    id: str | None = None,
    gold: str | None = None,
    text: str | None = None,
    fields: Sequence[str] | None = None,
    category: str | None = None,
    group: str | None = None,
    clause_columns: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    positive: Sequence[str] | None = None,
    kind: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    need_gold: bool = True,
) -> GoldSet:
    """Read `project@version`, an exported release, a table or a DataFrame. Only the first opens the database.

    The column options are for a plain table. Without `need_gold`, items need no labels.
    """
    if reference := find_release_reference(source):
        source = _load_stored_gold(db, *reference)
    if isinstance(source, str) and re.fullmatch(r"\w[\w-]*", source) and not lexists(source):
        raise InvalidInputError(
            msg("There is no file {name}. To use a project, name one of its releases, as in {name}@v1.", name=source),
            field="file",
        )
    if isinstance(source, GoldSet):
        return apply_gold_options(source, labels=labels, positive=positive, kind=kind, need_gold=need_gold)
    return read_gold(
        source,
        id=id,
        gold=gold,
        text=text,
        category=category,
        group=group,
        clause_columns=clause_columns,
        labels=labels,
        positive=positive,
        kind=kind,
        encoding=encoding,
        sheet=sheet,
        need_gold=need_gold,
        read_content=partial(read_gold_fields, fields, text) if fields else None,
    )


def _load_stored_gold(db: DatabaseInput, project: str, version: str) -> GoldSet:
    if isinstance(db, Workspace):
        return db.releases.gold(project, version)
    workspace = open_workspace(db, create=False)
    try:
        gold_set = workspace.releases.gold(project, version)
    except BaseException:
        workspace.close()
        raise
    weakref.finalize(gold_set.blocks.fetch, workspace.close)  # its columns are read lazily
    return gold_set

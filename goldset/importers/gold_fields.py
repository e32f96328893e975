"""Read the named fields of a plain gold table, as an import reads them."""

from collections.abc import Sequence

from goldset.datasets.gold_table import TableContent
from goldset.domain.enums import TaskKind
from goldset.domain.fields import FieldType
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.importers.field_columns import NEW_PROJECT, select_field_columns
from goldset.importers.field_values import read_field_values
from goldset.importers.roles import ItemColumnMapping
from goldset.tabular.table import ErrorCollector, Table


def read_gold_fields(entries: Sequence[str], text_column: str | None, table: Table, kind: TaskKind) -> TableContent:
    """Return the fields that `entries` lists, each as `COLUMN` or `COLUMN:TYPE`.

    Raises:
        InvalidInputError: If a column is missing or has images, a value is malformed, or `text_column` is given too.
    """
    columns = select_field_columns(table, ItemColumnMapping(fields=entries, text=text_column), kind, NEW_PROJECT)
    named_fields = columns.named_fields or ()
    if image_column := columns.image or next((spec.name for spec in named_fields if spec.type is FieldType.IMAGE), ""):
        message = msg(
            "A plain gold table cannot have the image field {name!r}. Omit it from {fields}, or import the table "
            "into a project and use a release.",
            name=image_column,
            fields=param("fields"),
        )
        raise InvalidInputError(message, field="fields")
    errors = ErrorCollector(table.name)
    values = read_field_values(table, columns, errors)
    errors.raise_if_any()
    item_columns = {name: column for name, column in values.items() if name in ("fields", "text")}
    return TableContent(named_fields, item_columns, columns.list_field_columns())

"""Release references (`project@version`), release requests and export formats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from os.path import lexists
from pathlib import PurePath

from goldset.domain import limits
from goldset.domain.arguments import check_range
from goldset.domain.enums import LabeledEnum
from goldset.domain.permissions import Permission
from goldset.domain.text import validate_slug, validate_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param

_MAX_UINT32 = 2**32 - 1
_REFERENCE_PATTERN = re.compile(r"([^@/\\]+)@([^@/\\]+)")


def find_release_reference(source: object) -> tuple[str, str] | None:
    """Return (project, version) if `source` is `project@version` and no file or directory has that name."""
    match = _REFERENCE_PATTERN.fullmatch(source) if isinstance(source, str) else None
    if match is None or lexists(match[0]):
        return None
    return match[1], match[2]


def split_reference(text: str) -> tuple[str, str]:
    """Return (project, version) for `project@version`, or raise `InvalidInputError`."""
    if (match := _REFERENCE_PATTERN.fullmatch(text)) is None:
        raise InvalidInputError(msg("A release must be given as project@version; got {text!r}.", text=text[:100]))
    return match[1], match[2]


def suggest_next_version(versions: Sequence[str]) -> str:
    """Return an unused version that increments the trailing number of `versions[0]`, or "" if it has no number."""
    match = re.fullmatch(r"(.*?)([0-9]+)", versions[0] if versions else "v0")
    if match is None:
        return ""
    candidates = (f"{match[1]}{int(match[2]) + step:0{len(match[2])}}" for step in count(1))
    return next(candidate for candidate in candidates if candidate not in versions)


@dataclass(frozen=True)
class ReleaseRequest:
    """The validated options of a new release."""

    version: str
    note: str = ""
    skip_unsettled: bool = False
    sample: int | None = None  # the number of gold items to sample with the target distribution
    holdout: float | None = None  # the fraction of items in the holdout split
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", validate_slug(self.version, field="version"))
        object.__setattr__(
            self, "note", validate_text(self.note.strip(), limit=limits.RATIONALE_CHARACTERS, field="note")
        )
        check_range(self.sample, 1, _MAX_UINT32, "sample")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise InvalidInputError(
                msg(
                    "The holdout must be above 0% and below 100% of the items; got {percent:g}%.",
                    percent=100 * self.holdout,
                ),
                field="holdout",
            )
        check_range(self.seed, 0, _MAX_UINT32, "seed")


class ExportFormat(LabeledEnum):
    DIRECTORY = "folder", msg("Folder")
    ZIP = "zip", msg("Zip, with the policy and images")
    JSONL = "jsonl", msg("JSON Lines")
    CSV = "csv", msg("CSV")
    XLSX = "xlsx", msg("Excel workbook")
    PARQUET = "parquet", msg("Parquet")
    HUGGINGFACE = "huggingface", msg("Hugging Face dataset")
    INSPECT = "inspect", msg("Inspect dataset")
    PROMPTFOO = "promptfoo", msg("promptfoo tests")
    LABEL_STUDIO = "label-studio", msg("Label Studio tasks")

    @property
    def suffix(self) -> str:
        """The file name suffix, or "" for a directory."""
        special_suffixes = {
            "folder": "",
            "huggingface": "",
            "inspect": ".jsonl",
            "promptfoo": ".json",
            "label-studio": ".json",
        }
        return special_suffixes.get(self.value, f".{self.value}")


class ExportContent(LabeledEnum):
    ITEMS = "items", msg("Items with their gold labels")
    INPUTS = "inputs", msg("A model's inputs, with no gold labels")
    ANNOTATIONS = "annotations", msg("Annotations, one row each")
    HISTORY = "history", msg("Annotations, with every revision and round")


TABLE_FORMATS = (ExportFormat.JSONL, ExportFormat.CSV, ExportFormat.XLSX, ExportFormat.PARQUET)
TOOL_FORMATS = (ExportFormat.HUGGINGFACE, ExportFormat.INSPECT, ExportFormat.PROMPTFOO, ExportFormat.LABEL_STUDIO)
TABLE_FORMATS_ONLY_MESSAGE = msg("Annotations are exported as .jsonl, .csv, .xlsx or .parquet.")


def resolve_format(path: PurePath, format_name: str | None = None) -> ExportFormat:
    """Return the format `format_name` if it is given, otherwise the format that the suffix of `path` implies."""
    suffix = path.suffix.lower()
    if format_name is not None:
        export_format = ExportFormat.parse(format_name, field="format")
        if export_format.suffix not in ("", suffix) and (export_format, suffix) != (ExportFormat.PROMPTFOO, ".jsonl"):
            message = msg(
                "A file in the format {format} must end in {suffix}; got {name!r}.",
                format=export_format.value,
                suffix=export_format.suffix,
                name=path.name,
            )
            raise InvalidInputError(message, field="path")
        return export_format
    for export_format in (ExportFormat.ZIP, *TABLE_FORMATS):
        if export_format.suffix == suffix:
            return export_format
    if suffix[1:].isalpha():
        raise InvalidInputError(
            msg(
                "The file name must end in .zip, .jsonl, .csv, .xlsx or .parquet; got {name!r}. Otherwise set "
                "{format} to one of: {choices}.",
                name=path.name,
                format=param("format"),
                choices=", ".join(ExportFormat),
            ),
            field="path",
        )
    return ExportFormat.DIRECTORY


def resolve_table_format(path: PurePath, format_name: str | None = None) -> ExportFormat:
    """Return the result of `resolve_format`, which must be one of `TABLE_FORMATS`."""
    if (
        path.suffix.lower() in [table_format.suffix for table_format in TABLE_FORMATS]
        and (export_format := resolve_format(path, format_name)) in TABLE_FORMATS
    ):
        return export_format
    raise InvalidInputError(TABLE_FORMATS_ONLY_MESSAGE, field="format")


def build_download_name(name: str, export_format: ExportFormat, content: ExportContent) -> str:
    """Return the file name for a download. A directory format is downloaded as a zip file."""
    parts = [name.replace("@", "-")]
    if content is not ExportContent.ITEMS:
        parts.append(content)
    if export_format in TOOL_FORMATS:
        parts.append(export_format)
    return "-".join(parts) + (export_format.suffix or ".zip")


def get_export_permission(content: str | None, *, with_holdout: bool) -> Permission:
    """Return the permission to export `content`. Of the holdout, an engineer may export only the model inputs."""
    return Permission.REVIEW if with_holdout and content != ExportContent.INPUTS else Permission.EXPORT

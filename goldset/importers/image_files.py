"""Find an import's images in directories, zip archives and uploads. No file outside those sources is read."""

import io
import re
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import IO

from goldset.domain import limits
from goldset.domain.reporting import Progress, ignore_progress
from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.importers.images import SUFFIXES, Image, check_image, compute_digest
from goldset.tabular.sources import Upload, make_corrupt_file_error, make_unpacked_size_error, to_utf8
from goldset.tabular.table import ErrorCollector, Table, make_table_from_lists

type ImageSource = str | PathLike[str] | Upload
PathParts = tuple[str, ...]

_URL = re.compile(r"[a-z][a-z0-9+.-]+://|data:", re.IGNORECASE)
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_UTF8_NAME_FLAG = 0x800


@dataclass(frozen=True, eq=False)
class _ImageFile:
    path: PathParts
    open: Callable[[], IO[bytes]]

    @property
    def name(self) -> str:
        return "/".join(self.path)

    def read_bytes(self) -> bytes:
        try:
            with self.open() as stream:
                return stream.read(limits.IMAGE_BYTES + 1)
        except _READ_ERRORS as error:
            raise make_corrupt_file_error(Upload(self.name, b"")) from error


class ImageFiles:
    """The images available to an import. Each is read once to validate it and once to store it, to bound memory."""

    def __init__(self, directories: Sequence[Path], files: Sequence[_ImageFile]) -> None:
        self._directories, self._standalone_files = directories, files
        self._validated: dict[str, tuple[_ImageFile, Image]] = {}

    def build_table(self, name: str) -> Table:
        """Return a table with one item for each image, whose id is its path, for an import that has no table."""
        names = sorted(file.name for file in self._files if file.name.lower().endswith(SUFFIXES))
        if not names:
            raise InvalidInputError(msg("{file} holds no PNG, JPEG, GIF or WebP image.", file=name), field="images")
        return make_table_from_lists(name, {"id": names, "image": names})

    def validate_column(
        self, table: Table, column: str, errors: ErrorCollector, progress: Progress = ignore_progress
    ) -> list[str | None]:
        """Validate the image that each cell of `column` names, and return its digest.

        The digest is None for an empty cell, and for a cell that is reported to `errors`.
        """
        cells = [cell.strip() for cell in table[column].to_pylist()]
        digests_by_cell: dict[str, str] = {}
        cells_by_file: dict[_ImageFile, str] = {}
        for row, cell in enumerate(cells):
            if not cell or cell in digests_by_cell:
                continue
            progress(msg("Checking images"), row, len(cells))
            try:
                file = self._find_file(cell)
                first_cell = cells_by_file.setdefault(file, cell)
                if not _has_same_suffix(_split_path(normalize_text(cell)), _split_path(normalize_text(first_cell))):
                    raise _make_ambiguous_image_error(file.name, [first_cell, cell])
                image = check_image(file.name, file.read_bytes())
            except InvalidInputError as error:
                errors.add_error(table.format_location(row, column), error.message)
                continue
            digests_by_cell[cell] = image.digest
            self._validated[image.digest] = file, replace(image, data=b"")
        return [digests_by_cell.get(cell) for cell in cells]

    def load_image(self, digest: str) -> Image:
        """Read the image with this `digest`, which `validate_column` has returned."""
        file, image = self._validated[digest]
        data = file.read_bytes()
        if compute_digest(data) != digest:
            raise InvalidInputError(
                msg("{file} changed during the import. Import again.", file=file.name), field="images"
            )
        return replace(image, data=data)

    def _find_file(self, cell: str) -> _ImageFile:
        """Return the file at the path in `cell`, or else the only one with the same trailing parts, ignoring case."""
        path, normalized_path = _split_path(cell), _split_path(normalize_text(cell))
        candidates = self._files_by_name.get(normalized_path[-1], []) if normalized_path else []
        matches = [file for file in candidates if file.path == path] or [
            file for file in candidates if _has_same_suffix(_split_path(normalize_text(file.name)), normalized_path)
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise _make_ambiguous_image_error(cell, [file.name for file in matches])
        if _URL.match(cell):
            raise InvalidInputError(
                msg(
                    "{url!r} is a URL, which goldset does not fetch. Save the image, and use its file name.",
                    url=cell[:80],
                )
            )
        raise InvalidInputError(
            msg(
                "There is no image {name!r}. Give the directory, zip or files that contain the images.", name=cell[:200]
            )
        )

    @cached_property
    def _files(self) -> list[_ImageFile]:
        return [
            *self._standalone_files,
            *(file for directory in self._directories for file in _iter_directory_files(directory)),
        ]

    @cached_property
    def _files_by_name(self) -> dict[str, list[_ImageFile]]:
        index = defaultdict(list)
        for file in self._files:
            index[normalize_text(file.path[-1])].append(file)
        return index


@contextmanager
def open_images(sources: Sequence[ImageSource]) -> Iterator[ImageFiles]:
    """Open `sources`, each a directory, a zip archive or one image. A directory is listed only on first use."""
    directories: list[Path] = []
    files: list[_ImageFile] = []
    with ExitStack() as stack:
        for source in sources:
            if isinstance(source, Upload):
                file = _ImageFile(_split_path(source.name) or ("image",), partial(io.BytesIO, source.data))
            elif (path := Path(source)).is_dir():
                directories.append(path.resolve())
                continue
            elif path.is_file():
                file = _ImageFile(_split_path(path.name), partial(_open_binary, path))
            else:
                raise InvalidInputError(msg("There is no file {file}.", file=str(path)), field="images")
            files.extend(_iter_zip_files(file, stack) if file.read_bytes().startswith(b"PK") else [file])
        yield ImageFiles(directories, files)


def _iter_directory_files(directory: Path) -> Iterator[_ImageFile]:
    for path in directory.rglob("*"):
        parts = _split_path(path.relative_to(directory).as_posix())
        if parts and not _is_hidden(parts) and path.is_file() and path.resolve().is_relative_to(directory):
            yield _ImageFile(parts, partial(_open_binary, path))


def _iter_zip_files(file: _ImageFile, stack: ExitStack) -> Iterator[_ImageFile]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(file.open())))
    except _READ_ERRORS as error:
        raise make_corrupt_file_error(Upload(file.name, b"")) from error
    entries = [entry for entry in archive.infolist() if entry.filename and not entry.is_dir()]
    if sum(entry.file_size for entry in entries) > limits.UNPACKED_BYTES:
        raise make_unpacked_size_error(file.name, "images")
    # Windows and macOS write entry names in the system encoding without declaring it.
    legacy_entries = [
        entry for entry in entries if not entry.flag_bits & _UTF8_NAME_FLAG and not entry.filename.isascii()
    ]
    raw_names = b"\n".join(entry.orig_filename.replace("\n", " ").encode("cp437") for entry in legacy_entries)
    decoded_names = dict(zip(legacy_entries, to_utf8(Upload(file.name, raw_names)).decode().split("\n"), strict=False))
    for entry in entries:
        parts = _split_path(decoded_names.get(entry, entry.filename))
        if parts and not _is_hidden(parts):
            yield _ImageFile(parts, partial(archive.open, entry))


def _open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _split_path(path: str) -> PathParts:
    text = unicodedata.normalize("NFC", path).replace("\\", "/")
    return tuple(part for part in text.split("/") if part not in ("", "."))


def _is_hidden(path: PathParts) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path)


def _has_same_suffix(first: PathParts, second: PathParts) -> bool:
    """Return True if the shorter of the two paths is a suffix of the longer."""
    return all(
        first_part == second_part for first_part, second_part in zip(reversed(first), reversed(second), strict=False)
    )


def _make_ambiguous_image_error(name: str, paths: Sequence[str]) -> InvalidInputError:
    return InvalidInputError(
        msg(
            "{name!r} could be {first!r} or {second!r}. Use the full path, and keep the directories in a zip.",
            name=name[:200],
            first=paths[0][:200],
            second=paths[1][:200],
        )
    )

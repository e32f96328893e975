"""Load bytes from a path, standard input, an upload or an archive, and decode them as text."""

import codecs
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
lazy import gzip

lazy import chardet

from goldset.domain import limits
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932", "cp1252")
_BLOCK_BYTES = 1 << 24
_SAMPLE_BYTES, _SAMPLE_CELLS = 1 << 18, 20_000
_NON_ASCII_CELL = re.compile(rb"[\x80-\xff][^\r\n,\t]*")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Upload:
    """A file's name and bytes."""

    name: str
    data: bytes = field(repr=False)

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix


class AmbiguousSheetError(InvalidInputError):
    """No single sheet of a workbook could be selected. `sheets` lists the candidates."""

    def __init__(self, file: str, sheets: Sequence[str]) -> None:
        message = msg(
            "Select the sheet of {file} to read with {sheet}: {choices}.",
            file=file,
            choices=", ".join(sheets),
            sheet=param("sheet"),
        )
        super().__init__(message, field="sheet")
        self.sheets = tuple(sheets)


def load_file(source: str | PathLike[str] | Upload) -> Upload:
    """Return the name and bytes of a path, of standard input (`-`) or of an upload, decompressing gzip."""
    if isinstance(source, Upload):
        file = source
    elif source == "-":
        file = Upload("stdin", sys.stdin.buffer.read())
    else:
        file = _read_path(Path(source))
    return _decompress_gzip(file) if file.data.startswith(b"\x1f\x8b") else file


def to_utf8(file: Upload, encoding: str | None = None) -> bytes:
    """Return the content of `file` as UTF-8 with no byte-order mark. `encoding` is detected if it is None."""
    check_encoding(encoding)
    encoding = encoding or _detect_encoding(file)
    try:
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            return file.data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
        file.data.decode()
        return file.data.removeprefix(codecs.BOM_UTF8)
    except UnicodeError as error:
        line = file.data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidInputError(
            msg(
                "{file}, line {line}: this is not {encoding} text. Save the file as UTF-8, or set {parameter}.",
                file=file.name,
                line=line,
                encoding=encoding,
                parameter=param("encoding"),
            ),
            field="encoding",
        ) from error


def check_encoding(encoding: str | None) -> None:
    try:
        b"a".decode(encoding or "utf-8", "ignore")
    except (LookupError, ValueError) as error:
        message = msg("{encoding!r} is not an encoding. Try utf-8, cp932, utf-16 or cp1252.", encoding=encoding)
        raise InvalidInputError(message, field="encoding") from error


def is_zip(file: Upload) -> bool:
    return file.data.startswith(b"PK\x03\x04")


def open_zip_entries(file: Upload) -> dict[str, Callable[[int], bytes]]:
    """Map each file in a zip archive to a function that reads up to a given number of its bytes.

    No function reads past its entry's declared size.
    """

    def read_entry(entry: zipfile.ZipInfo, max_bytes: int) -> bytes:
        try:
            with archive.open(entry) as stream:
                return stream.read(min(max_bytes, entry.file_size + 1))
        except _ZIP_ERRORS as error:
            raise make_corrupt_file_error(file) from error

    try:
        archive = zipfile.ZipFile(io.BytesIO(file.data))
    except _ZIP_ERRORS as error:
        raise make_corrupt_file_error(file) from error
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    if sum(entry.file_size for entry in entries) > limits.UNPACKED_BYTES:
        raise make_unpacked_size_error(file.name)
    return {entry.filename: partial(read_entry, entry) for entry in entries}


def make_corrupt_file_error(file: Upload) -> InvalidInputError:
    return InvalidInputError(
        msg("{file} is damaged, cut short or locked with a password. Save it again.", file=file.name), field="file"
    )


def _detect_encoding(file: Upload) -> str:
    """Detect the encoding from the distinct non-ASCII cells, which ids and labels would otherwise outweigh."""
    if b"\x00" in file.data[:4096]:  # UTF-16, which cannot be split into cells before decoding
        sample = file.data[:_SAMPLE_BYTES]
    elif file.data.isascii():  # far faster than searching for a non-ASCII cell
        sample = b""
    else:
        sample = b"\n".join(
            dict.fromkeys(cell[0] for cell in islice(_NON_ASCII_CELL.finditer(file.data), _SAMPLE_CELLS))
        )
    detection = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False, max_bytes=len(sample) or 1)
    has_byte_pairs = detection["encoding"] == "cp1252" and re.search(rb"[\x80-\xff]{2}", sample)
    if has_byte_pairs and "\ufffd" not in sample.decode("cp932", "replace"):
        message = msg(
            "{file} could be Shift_JIS (cp932) or Western (cp1252). Set {encoding}, or save it as UTF-8.",
            file=file.name,
            encoding=param("encoding"),
        )
        raise InvalidInputError(message, field="encoding")
    return detection["encoding"] or "utf-8"


def _read_path(path: Path) -> Upload:
    try:
        return Upload(path.name, path.read_bytes())
    except FileNotFoundError as error:
        raise InvalidInputError(msg("There is no file {file}.", file=str(path)), field="file") from error
    except OSError as error:
        raise InvalidInputError(
            msg("{file} cannot be read: {reason}.", file=str(path), reason=error.strerror), field="file"
        ) from error


def _decompress_gzip(file: Upload) -> Upload:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(file.data)) as stream:
            # Measure first, so that an oversized file is rejected without being held in memory.
            while stream.read(_BLOCK_BYTES):
                if stream.tell() > limits.UNPACKED_BYTES:
                    raise make_unpacked_size_error(file.name)
            size = stream.tell()
            stream.seek(0)
            return Upload(file.name, stream.read(size))
    except (OSError, EOFError, zlib.error) as error:
        raise make_corrupt_file_error(file) from error


def make_unpacked_size_error(name: str, field: str = "file") -> InvalidInputError:
    limit = limits.UNPACKED_BYTES // 10**9
    return InvalidInputError(
        msg("{file} unpacks to more than the limit of {limit} GB.", file=name, limit=limit), field=field
    )


def read_text_file(path: str | PathLike[str]) -> str:
    return to_utf8(load_file(path)).decode().replace("\r\n", "\n").strip()


def read_text_argument(value: str | PathLike[str] | None) -> str | None:
    """Return the file's content if `value` is a path object or names an existing file, and otherwise `value`."""
    if value is None or (isinstance(value, str) and not os.path.isfile(value)):  # noqa: PTH113
        return value
    return read_text_file(value)

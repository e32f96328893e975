"""Finds a corpus's files, and reads each as small chunks of text with markers between records and values.

JSON and CSV are marked without being parsed, so no record is too long or too malformed to scan.
"""

import codecs
import glob
import io
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
lazy import chardet
lazy from pyarrow.parquet import ParquetFile

from goldset.domain import limits
from goldset.errors import InvalidInputError
from goldset.i18n import msg
from goldset.overlap.constants import BREAK_MARK, DOCUMENT_MARK, FIELD_MARK, LINE_MARK, is_combining, unescape_unicode
from goldset.tabular.sources import ENCODINGS

# Metadata of version control and file managers.
_IGNORED_NAMES = {".git", ".DS_Store", "__MACOSX", "Thumbs.db"}


@dataclass(frozen=True)
class CorpusFile:
    name: str  # the path as it is reported
    path: str  # absolute, since a worker may have another working directory
    size: int
    error: str | None = None
    is_size_limited: bool = False  # an upload, whose decompressed size is limited to `limits.UNPACKED_BYTES`


def find_files(patterns: Sequence[str | os.PathLike[str]]) -> list[CorpusFile]:
    """Return the distinct files that the paths, directories and globs match, in pattern order and then by name.

    Raises:
        InvalidInputError: If there is no pattern, or one matches no file.
    """
    if not patterns:
        raise InvalidInputError(msg("The corpus must name at least one file, directory or glob."), field="corpus")
    files_by_path: dict[str, CorpusFile] = {}
    for pattern in map(os.path.expanduser, patterns):
        paths = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        visited_directories: set[str] = set()
        files = [file for path in paths for file in _walk_path(Path(path), visited_directories)]
        if not files:
            raise InvalidInputError(msg("There is no file to scan in {pattern}.", pattern=pattern), field="corpus")
        for file in files:
            files_by_path.setdefault(file.path, file)
    return list(files_by_path.values())


def _walk_path(path: Path, visited_directories: set[str]) -> Iterator[CorpusFile]:
    name, real_path = os.fsencode(path).decode(errors="replace"), os.path.realpath(path)
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            yield CorpusFile(name, real_path, status.st_size)
        elif not stat.S_ISDIR(status.st_mode):
            yield CorpusFile(name, real_path, 0, msg("It is a pipe or a device, not a file."))
        elif real_path not in visited_directories:
            visited_directories.add(real_path)
            for child in sorted(path.iterdir()):
                if child.name not in _IGNORED_NAMES and not child.name.startswith("._"):
                    yield from _walk_path(child, visited_directories)
    except OSError as error:
        yield CorpusFile(name, real_path, 0, describe_open_error(error))


def describe_open_error(error: OSError) -> str:
    return msg("It cannot be opened: {reason}.", reason=error.strerror)


BLOCK_SIZE = 1 << 17
# Older Japanese corpora and mail archives use the first two.
_ENCODINGS = ("euc_jis_2004", "iso2022_jp_2", "utf-32", *ENCODINGS)
_MAX_LOOKBEHIND = 2048
_SAFE_SPLIT = re.compile(r'(?s:.*)(?:[^\\]{12}(?=[^"\\])|[^\\](?=\\(?!u[dD][c-fC-F]|u309[9aA]|uff9[ef]|u03).{5}))')


def read_text(stream: IO[bytes], encoding: str | None, suffix: str = "") -> Iterator[str]:
    """Yield decoded chunks that split no character, combining sequence or escape. `suffix` ends the last one.

    Raises:
        InvalidInputError: After the last chunk, if undecodable bytes were skipped.
    """
    buffer = ""
    try:
        for text in _decode_stream(stream, encoding):
            buffer += text
            split_index = buffer.rfind("\n") + 1 or _find_split_index(buffer)
            if split_index:
                yield buffer[:split_index]
                buffer = buffer[split_index:]
    except InvalidInputError, OSError:
        yield buffer + suffix
        raise
    yield buffer + suffix


def _decode_stream(stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    block = stream.read(BLOCK_SIZE)
    # ASCII does not identify the encoding, so detection waits for the first block that has other bytes.
    while block and encoding is None and block.isascii() and b"\0" not in block and b"\x1b" not in block:
        yield newlines.decode(block.decode())
        block = stream.read(BLOCK_SIZE)
    block += stream.read(BLOCK_SIZE // 8)
    encoding = encoding or (_detect_encoding(block) if block else "ascii")
    decoder, has_invalid_bytes = codecs.getincrementaldecoder(encoding)(), False
    while True:
        state = decoder.getstate()
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError:
            decoder.setstate(state)
            decoder.errors, has_invalid_bytes = "ignore", True
            text = decoder.decode(block, final=not block)
        yield newlines.decode(text, final=not block)
        if not block:
            break
        block = stream.read(BLOCK_SIZE)
    if has_invalid_bytes:
        raise make_encoding_error(encoding)


def make_encoding_error(encoding: str) -> InvalidInputError:
    return InvalidInputError(
        msg("Part of it is not {encoding} text. Save it as UTF-8, or name its encoding.", encoding=encoding)
    )


def _detect_encoding(block: bytes) -> str:
    # chardet misdetects UTF-8 that has a single invalid byte, which is common in large corpora.
    non_ascii_count = len(block) - len(block.decode("ascii", "ignore"))
    if 10 * (len(block) - len(block.decode(errors="ignore").encode())) < non_ascii_count:
        return "utf-8"
    encoding = chardet.detect(block, include_encodings=_ENCODINGS, compat_names=False, max_bytes=len(block))["encoding"]
    if encoding is None:
        raise InvalidInputError(msg("It is not text, JSON, CSV or Parquet, plain or compressed with gzip or zstd."))
    return encoding


def _find_split_index(text: str) -> int:
    """Return a safe index at which to split a long line, or 0 if the line is still short enough to buffer."""
    if len(text) < BLOCK_SIZE // 8:
        return 0
    end = len(text)
    while match := _SAFE_SPLIT.match(text, len(text) - _MAX_LOOKBEHIND, end):
        end = match.end()
        if not is_combining(text[end]):
            return end
    return len(text)


_UNSAFE_ESCAPE = re.compile(r"\\(?![/bfrt]|u(?!000[aA]|001[eEfF])[0-9a-fA-F]{4})(?:u[0-9a-fA-F]{4})?")
_JSON_DECODER = json.JSONDecoder(strict=False)


def mark_json(text: str) -> str:
    """Insert markers that make each line a document and each string a value, and decode the escapes."""
    if "\\" not in text:
        return text.replace('"', FIELD_MARK).replace(LINE_MARK, LINE_MARK + DOCUMENT_MARK)
    text = text.replace("\\\\", "\\u005c").replace('\\"', "\\u0022").replace("\\n", BREAK_MARK).replace('"', FIELD_MARK)
    marked: str = _JSON_DECODER.decode(f'"{_UNSAFE_ESCAPE.sub(BREAK_MARK, text)}"')
    return marked.replace(LINE_MARK, LINE_MARK + DOCUMENT_MARK)


class CsvMarker:
    """Marks each row as a document. Call it on chunks in order, since a quoted cell can span chunks."""

    def __init__(self, head: str) -> None:
        self._delimiter = max(",\t;", key=head[:4000].count)
        self._quoted_cell = re.compile(f'("(?<![^{self._delimiter}\n]")(?:[^"]++|"")*+)("?)')
        self._is_in_quotes = False

    def __call__(self, text: str) -> str:
        parts = self._quoted_cell.split('"' + text if self._is_in_quotes else text)
        self._is_in_quotes = len(parts) > 1 and not parts[-2]
        unquoted = (
            '\0"'.join(parts[::3]).replace(self._delimiter, FIELD_MARK).replace(LINE_MARK, LINE_MARK + DOCUMENT_MARK)
        )
        parts[::3] = unquoted.split('\0"')
        return "".join(parts)


_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
# Scanned as text, these would wrongly be reported as clean: zip, PDF, xz, bzip2, 7z, Arrow and Git LFS pointers.
_UNSUPPORTED_SIGNATURES = (
    b"PK\x03\x04",
    b"%PDF-",
    b"\xfd7zXZ",
    b"BZh9",
    b"7z\xbc\xaf",
    b"ARROW1",
    b"version https://git-lfs",
)
_PARQUET_SIGNATURE = b"PAR1"
_STARTS_AS_JSON = re.compile(r'[\s\ufeff\[]*\{\s*"')
_MAX_BATCH_ROWS = 256


@dataclass(frozen=True)
class TextChunk:
    """A part of a corpus file."""

    line: int  # the first line number, or row number in Parquet
    position: int  # the number of the file's bytes read so far
    size: int
    get_text: Callable[[], str]  # lazy, because a worker skips the chunks of other partitions


def read_chunks(file: CorpusFile, encoding: str | None = None) -> Iterator[TextChunk]:
    """Yield the chunks of `file`.

    Raises:
        InvalidInputError: After the readable chunks, if the file could not be read in full.
    """
    try:
        with Path(file.path).open("rb") as raw:
            chunks = _read_file_chunks(raw, file, encoding)
            yield from _limit_size(chunks) if file.is_size_limited else chunks
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.filename:
            raise InvalidInputError(describe_open_error(error)) from error
        raise InvalidInputError(msg("It is damaged or cut short.")) from error
    except UnicodeError as error:
        raise make_encoding_error(encoding or "utf-8") from error


def _limit_size(chunks: Iterator[TextChunk]) -> Iterator[TextChunk]:
    remaining_bytes = limits.UNPACKED_BYTES
    for chunk in chunks:
        if (remaining_bytes := remaining_bytes - chunk.size) < 0:
            limit = limits.UNPACKED_BYTES // 10**9
            raise InvalidInputError(msg("It unpacks to over {limit} GB. Scan it from the command line.", limit=limit))
        yield chunk


def _read_file_chunks(raw: IO[bytes], file: CorpusFile, encoding: str | None) -> Iterator[TextChunk]:
    head = raw.read(32)
    raw.seek(0)
    if head.startswith(_PARQUET_SIGNATURE):
        yield from _read_parquet_chunks(raw, file.size)
        return
    stream = raw
    if compression := next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None):
        with pa.input_stream(file.path, compression=compression) as peek:
            head = peek.read(32)
        stream = pa.input_stream(raw, compression=compression)
    if head.startswith((*_UNSUPPORTED_SIGNATURES, _PARQUET_SIGNATURE, *_COMPRESSIONS)):
        raise InvalidInputError(msg("It is not text, JSON, CSV or Parquet, plain or compressed with gzip or zstd."))
    line, prepare_text = 1, None
    for text in read_text(stream, encoding, suffix=FIELD_MARK):
        text = text.replace(DOCUMENT_MARK, " ")
        prepare_text = prepare_text or _choose_marker(file.name, text)
        yield TextChunk(line, raw.tell(), len(text), prepare_text(text))
        line += text.count(LINE_MARK)


def _choose_marker(name: str, head: str) -> Callable[[str], Callable[[], str]]:
    """Return a function that takes a chunk's raw text, and returns a callable that gives its marked text."""
    suffix = Path(re.sub(r"\.(gz|gzip|zst|zstd)$", "", name.lower())).suffix
    if suffix in (".csv", ".tsv"):
        mark = CsvMarker(head)
        return lambda text: partial(unescape_unicode, mark(text))
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix not in (".txt", ".md") and _STARTS_AS_JSON.match(head)):
        return lambda text: lambda: unescape_unicode(mark_json(text))
    return lambda text: partial(unescape_unicode, text)


def _read_parquet_chunks(raw: IO[bytes], size: int) -> Iterator[TextChunk]:
    table = ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
    row = 0
    for group_index in range(table.num_row_groups):
        group = table.metadata.row_group(group_index)
        batch_size = min(max(BLOCK_SIZE * group.num_rows // max(group.total_byte_size, 1), 1), _MAX_BATCH_ROWS)
        for batch in table.iter_batches(batch_size, row_groups=[group_index], use_threads=False):
            position = size * row // max(table.metadata.num_rows, 1)
            if batch.nbytes <= 8 * BLOCK_SIZE:
                yield TextChunk(row + 1, position, batch.nbytes, partial(_mark_rows, batch))
            else:
                yield from _split_long_rows(batch, row + 1, position)
            row += batch.num_rows


def _split_long_rows(batch: pa.RecordBatch, first_line: int, position: int) -> Iterator[TextChunk]:
    for row in range(batch.num_rows):
        line = first_line + row
        for text in read_text(pa.BufferReader(_mark_rows(batch.slice(row, 1)).encode()), "utf-8"):
            yield TextChunk(line, position, len(text), partial(str, text))
            line += text.count(LINE_MARK)


def _mark_rows(batch: pa.RecordBatch) -> str:
    columns = [column.to_pylist() for column in batch.columns if not pa.types.is_primitive(column.type)]
    rows = (
        _extract_text(row).replace(LINE_MARK, BREAK_MARK).replace(DOCUMENT_MARK, " ")
        for row in zip(*columns, strict=True)
    )
    return unescape_unicode("".join(row + LINE_MARK + DOCUMENT_MARK for row in rows))


def _extract_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list | tuple):
        return FIELD_MARK.join(map(_extract_text, value.values() if isinstance(value, dict) else value))
    return value.decode(errors="ignore") if isinstance(value, bytes) else ""

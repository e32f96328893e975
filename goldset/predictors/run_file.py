"""A resumable run file. Replies are appended to a journal as they arrive, and the run file is replaced atomically."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

lazy import filelock

from goldset.domain.replies import Reply, ReplyStatus
from goldset.errors import ConflictError, InvalidInputError
from goldset.i18n import msg, param
from goldset.serialization import decode_json, encode_json_line, get_field_values


class RunFile:
    def __init__(self, path: Path, model: str, prompt_hash: str) -> None:
        self.path = path.resolve()
        if not self.path.parent.is_dir() or (self.path.exists() and not self.path.is_file()):
            raise InvalidInputError(msg("{path} must be a file in an existing directory.", path=str(path)), field="out")
        self.journal_path = self._get_sibling_path("partial")
        self._provenance = {"model": model, "prompt_hash": prompt_hash}
        self._journal_file: BinaryIO | None = None

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the file for the duration of the context, since two concurrent runs would each pay for every call."""
        lock = filelock.FileLock(self._get_sibling_path("lock"), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ConflictError(msg("Another run is writing to {path}.", path=str(self.path)), field="out") from None
        try:
            yield
        finally:
            self._close_journal()
            with suppress(OSError):  # on Windows, the lock file is deleted on release
                self._get_sibling_path("lock").unlink()
            lock.release()

    def read_replies(self) -> dict[str, Reply]:
        """Return the replies in the run file and its journal, by call key."""
        replies: dict[str, Reply] = {}
        for path in filter(Path.exists, (self.path, self.journal_path)):
            try:
                replies.update(self._iter_replies(path))
            except ValueError, LookupError, TypeError:
                raise ConflictError(
                    msg(
                        "{path} is not a resumable run file. Specify another file with {out}.",
                        path=str(path),
                        out=param("out"),
                    ),
                    field="out",
                ) from None
        return replies

    def append_reply(self, key: str, reply: Reply) -> None:
        """Append a reply to the journal, first truncating any incomplete last line."""
        if self._journal_file is None:
            self._journal_file = self.journal_path.open("ab+")
            self._journal_file.seek(0)
            self._journal_file.truncate(sum(len(line) for line in self._journal_file if line.endswith(b"\n")))
        self._journal_file.write(
            encode_json_line({**self._provenance, "calls": [{"key": key, **get_field_values(reply)}]})
        )
        self._journal_file.flush()

    def write_records(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Replace the run file with `records`, which must include every reply, and delete the journal."""
        temporary_path = self._get_sibling_path("new")
        try:
            with temporary_path.open("wb") as file:
                file.writelines(map(encode_json_line, records))
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(self.path)
        finally:
            temporary_path.unlink(missing_ok=True)
        self._close_journal()
        self.journal_path.unlink(missing_ok=True)

    def _iter_replies(self, path: Path) -> Iterator[tuple[str, Reply]]:
        with path.open("rb") as file:
            for line in file:
                # A crash can leave the journal's last line incomplete.
                if line.isspace() or (path == self.journal_path and not line.endswith(b"\n")):
                    continue
                record = decode_json(line)
                self._check_provenance(path, record)
                yield from ((str(call["key"]), _parse_reply(call)) for call in record["calls"])

    def _check_provenance(self, path: Path, record: Mapping[str, Any]) -> None:
        if record["model"] != self._provenance["model"]:
            message = msg(
                "{path} was made with another model, {model}. Name another file with {out}.",
                path=str(path),
                model=str(record["model"])[:100],
                out=param("out"),
            )
            raise ConflictError(message, field="out")
        if record["prompt_hash"] != self._provenance["prompt_hash"]:
            message = msg(
                "{path} was made with another prompt, temperature or token limit. Name another file with {out}.",
                path=str(path),
                out=param("out"),
            )
            raise ConflictError(message, field="out")

    def _get_sibling_path(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{suffix}")

    def _close_journal(self) -> None:
        if self._journal_file is not None:
            self._journal_file.close()
            self._journal_file = None


def _parse_reply(call: Mapping[str, Any]) -> Reply:
    latency = None if call["latency_ms"] is None else float(call["latency_ms"])
    tokens = (None if call[name] is None else int(call[name]) for name in ("input_tokens", "output_tokens"))
    return Reply(ReplyStatus(call["status"]), str(call["raw"]), latency, *tokens)

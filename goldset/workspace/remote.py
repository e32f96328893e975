"""Scores against a release on a server, through its JSON API. The gold labels never leave the server."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from os import PathLike
from typing import Any, cast
from urllib.error import HTTPError
from urllib.parse import quote, unquote
from urllib.request import HTTPRedirectHandler, Request, build_opener

from goldset.domain import limits
from goldset.domain.reporting import Progress
from goldset.errors import InvalidInputError, NotSignedInError, UnavailableError
from goldset.i18n import current_parameter_style, msg
from goldset.scoring.options import ScoringOptions
from goldset.scoring.references import parse_run_reference
from goldset.serialization import DocumentError, deserialize, deserialize_error
from goldset.tabular.sources import Upload, load_file
lazy from goldset.scoring.results import RunComparison, ScoreReport
lazy from goldset.tabular.reader import Source, read_table

_RELEASE_URL_PATTERN = re.compile(
    r"(https?://[^/@\s]+)(?:/api/v1)?/projects/([^/?#]+)/releases/([^/?#]+)/?(?:[?#].*)?", re.I
)
_TIMEOUT_SECONDS = 300


def is_release_url(gold: object) -> bool:
    return isinstance(gold, str) and gold.lower().startswith(("http://", "https://"))


def score_remotely(
    url: str, source: Source, baseline: Source | None, keep: bool, options: ScoringOptions, progress: Progress
) -> ScoreReport:
    """Run `workspace.runs.score` on the server that has the release at `url`."""
    document = _ReleaseClient(url).run_scoring_job("scores", [source], baseline, {**options, "keep": keep}, progress)
    return _deserialize_result(document, ScoreReport)


def compare_remotely(
    url: str,
    sources: Sequence[Source],
    baseline: Source | None,
    keep: bool,
    options: ScoringOptions,
    progress: Progress,
) -> RunComparison:
    """Run `workspace.runs.compare` on the server that has the release at `url`."""
    client = _ReleaseClient(url)
    document = client.run_scoring_job("comparisons", sources, baseline, {**options, "keep": keep}, progress)
    return _deserialize_result(document, RunComparison)


def fetch_holdout_quota(url: str) -> tuple[int, int] | None:
    """Return the remaining and the total submissions, or None if scoring this release's holdout uses no quota."""
    return _ReleaseClient(url).fetch_holdout_quota()


class _NoRedirectHandler(HTTPRedirectHandler):
    """Disables redirects, because urllib would send the token to the redirect's target."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class _ReleaseClient:
    """An API client for the release at `url`, authenticated by GOLDSET_TOKEN."""

    def __init__(self, url: str) -> None:
        url_match = _RELEASE_URL_PATTERN.fullmatch(url)
        if url_match is None:
            raise InvalidInputError(msg("A release's URL looks like https://host/projects/PROJECT/releases/VERSION."))
        self._origin = url_match[1]
        self._project, self._version = (quote(unquote(part), safe="") for part in url_match.group(2, 3))
        self._token = os.environ.get("GOLDSET_TOKEN", "").strip()
        if not re.fullmatch(r"[\w-]+", self._token, re.ASCII):
            raise NotSignedInError(msg("Set GOLDSET_TOKEN to an API token. You can make one on your account page."))

    def run_scoring_job(
        self,
        route: str,
        sources: Sequence[Source],
        baseline: Source | None,
        options: Mapping[str, object],
        progress: Progress,
    ) -> object:
        """Upload the runs, start the job at `route`, wait for it, and return its serialized result."""
        self._send_request(f"releases/{self._version}")  # a wrong token or name is rejected before any upload
        progress(msg("Sending the predictions"), 0, None)
        body = {**options, "predictions": [self._upload_source(source) for source in sources], "frozen": True}
        if baseline is not None:
            body["baseline"] = self._upload_source(baseline)
        job = self._send_request(f"releases/{self._version}/{route}?wait=2", json.dumps(body).encode())
        while job["finished_at"] is None:
            progress(job["stage"] or msg("Waiting to start"), job["done"], job["total"])
            time.sleep(0.2)  # a busy server responds without waiting
            job = self._send_request(f"jobs/{job['id']}?wait=2")
        if job["error"]:
            raise deserialize_error(job["error"])
        return job["result"]

    def fetch_holdout_quota(self) -> tuple[int, int] | None:
        if not self._send_request(f"releases/{self._version}")["withheld"]:
            return None
        status = self._send_request("holdout")
        return status["remaining"], status["quota"]

    def _upload_source(self, source: Source) -> str:
        """Upload `source` and return its file id. A run reference is returned unchanged."""
        if parse_run_reference(source) is not None:
            return str(source)
        file = load_file(source) if isinstance(source, str | PathLike | Upload) else _to_upload(source)
        if len(file.data) > limits.UPLOAD_BYTES:
            raise InvalidInputError(
                msg("An upload can be at most {n} MB.", n=limits.UPLOAD_BYTES // 10**6), field="file"
            )
        name = quote(file.name, safe="", errors="replace")
        return str(self._send_request(f"files?name={name}", file.data, "application/octet-stream")["id"])

    def _send_request(self, path: str, body: bytes | None = None, media_type: str = "application/json") -> Any:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": media_type,
            "Goldset-Parameter-Style": current_parameter_style.get().value,
        }
        try:
            request = Request(f"{self._origin}/api/v1/projects/{self._project}/{path}", body, headers)
            with build_opener(_NoRedirectHandler).open(request, timeout=_TIMEOUT_SECONDS) as response:
                return json.load(response)
        except HTTPError as error:
            with error:
                raise self._parse_error_response(error) from error
        except (OSError, HTTPException, ValueError) as error:
            raise self._make_unavailable_error(getattr(error, "reason", error)) from error

    def _parse_error_response(self, response: HTTPError) -> Exception:
        try:
            return deserialize_error(json.load(response)["error"])
        except ValueError, KeyError, TypeError:
            return self._make_unavailable_error(f"HTTP {response.code}")

    def _make_unavailable_error(self, cause: object) -> UnavailableError:
        return UnavailableError(
            msg("No goldset server responded at {url}: {cause}", url=self._origin, cause=str(cause))
        )


def _to_upload(source: Source) -> Upload:
    table = read_table(source)
    rows = list(table.iter_rows())
    return Upload(f"{table.name}.json", json.dumps(rows).encode())


def _deserialize_result[R](document: object, result_type: type[R]) -> R:
    try:
        return cast(R, deserialize(document, result_type))
    except DocumentError as error:
        raise UnavailableError(msg("The server runs another version of goldset. Install the same one here.")) from error

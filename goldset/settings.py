"""Settings that are read from environment variables."""

import os
from urllib.parse import urlsplit

from goldset.errors import InvalidInputError
from goldset.i18n import msg

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000

DatabaseLocation = str | os.PathLike[str]


def get_database_location(location: DatabaseLocation | None = None) -> str:
    """Return the database path or URL: `location`, else `GOLDSET_DB`, else `goldset.db`."""
    return os.fspath(location or os.environ.get("GOLDSET_DB") or "goldset.db")


def get_public_url() -> str | None:
    """Return the validated `GOLDSET_URL`, the server's external address, or None if it is unset."""
    url = os.environ.get("GOLDSET_URL", "").strip().rstrip("/")
    if not url:
        return None
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.path
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InvalidInputError(msg("GOLDSET_URL must look like http://host:8000 or https://host, with no path."))
    return url


def get_base_url() -> str:
    """Return the base URL of the links that commands print."""
    return get_public_url() or f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"

"""LLM endpoint settings, and the rules for which API key and proxy an endpoint uses."""

import ipaddress
import os
import re
from dataclasses import dataclass
from typing import Required, TypedDict
from urllib.parse import urlsplit

from goldset.domain.arguments import check_range
from goldset.domain.text import validate_name
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param

MAX_CONCURRENCY = 256

_VARIABLE_NAME_PATTERN = re.compile("[A-Z_][A-Z0-9_]{0,99}")
_PRINTABLE_ASCII_PATTERN = re.compile("[!-~]+")


class EndpointOptions(TypedDict, total=False):
    """The fields of `Endpoint`, as keyword arguments."""

    base_url: Required[str]
    model: Required[str]
    key_env: str | None
    concurrency: int
    calls_per_minute: int | None
    timeout: float
    temperature: float | None
    max_tokens: int | None
    input_price: float | None
    output_price: float | None


@dataclass(frozen=True)
class Endpoint:
    """One model at an OpenAI-compatible URL. Prices are per million tokens."""

    base_url: str
    model: str
    key_env: str | None = None
    concurrency: int = 8
    calls_per_minute: int | None = None
    timeout: float = 120.0
    temperature: float | None = None
    max_tokens: int | None = None
    input_price: float | None = None
    output_price: float | None = None

    def __post_init__(self) -> None:
        _check_url(self.base_url)
        validate_name(self.model, field="model")
        # The message omits the value, which may be the API key itself.
        if self.key_env is not None and not _VARIABLE_NAME_PATTERN.fullmatch(self.key_env):
            raise InvalidInputError(
                msg(
                    "{key_env} must be the name of an environment variable, such as ACME_API_KEY, not the API key "
                    "itself.",
                    key_env=param("key_env"),
                ),
                field="key_env",
            )
        check_range(self.concurrency, 1, MAX_CONCURRENCY, "concurrency")
        check_range(self.calls_per_minute, 1, 1_000_000, "calls_per_minute")
        check_range(self.timeout, 0.01, 86_400, "timeout")
        check_range(self.temperature, 0, 2, "temperature")
        check_range(self.max_tokens, 1, 1_000_000, "max_tokens")
        check_range(self.input_price, 0, 1_000_000_000, "input_price")
        check_range(self.output_price, 0, 1_000_000_000, "output_price")
        if (self.input_price is None) != (self.output_price is None):
            raise InvalidInputError(
                msg(
                    "Specify both {input_price} and {output_price}, or neither.",
                    input_price=param("input_price"),
                    output_price=param("output_price"),
                ),
                field="input_price",
            )

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_openai(self) -> bool:
        return self.host == "api.openai.com" and urlsplit(self.base_url).scheme == "https"

    @property
    def key_variable(self) -> str | None:
        """The environment variable that holds the API key, or None if no key is sent.

        OPENAI_API_KEY is often set for other purposes, so it is the default only for OpenAI's own host.
        """
        return self.key_env or ("OPENAI_API_KEY" if self.is_openai else None)

    def read_api_key(self) -> str | None:
        """Return the API key from the environment, or None if the endpoint uses no key."""
        name = self.key_variable
        if name is None:
            return None
        key = os.environ.get(name, "").strip()
        if not _PRINTABLE_ASCII_PATTERN.fullmatch(key):
            raise InvalidInputError(
                msg("The environment variable {name} is unset or is not a valid API key.", name=name), field="key_env"
            )
        return key

    def check_key_destination(self) -> None:
        """Raise an error unless the environment variable `<key_variable>_URL` equals `base_url`.

        This applies to URLs entered on a page, so that only the server's operator decides where a key is sent.
        """
        name = self.key_variable
        if name is None or (name == "OPENAI_API_KEY" and self.is_openai):
            return
        if os.environ.get(f"{name}_URL", "").strip().rstrip("/") != self.base_url.rstrip("/"):
            message = msg(
                "The API key in {name} is sent only to the URL in {name}_URL. Set that variable to {url} in the "
                "server's environment.",
                name=name,
                url=self.base_url,
            )
            raise InvalidInputError(message, field="key_env")

    def get_proxy_url(self) -> str | None:
        """Return GOLDSET_LLM_PROXY, or None if it is unset or the host is loopback.

        HTTP_PROXY and similar variables are ignored, since they would send items to a host that the user did not name.
        """
        try:
            is_loopback = ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            is_loopback = self.host == "localhost"
        return None if is_loopback else os.environ.get("GOLDSET_LLM_PROXY") or None

    def compute_cost(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        """Return the cost of the tokens, or None if a price or a token count is unknown."""
        if self.input_price is None or self.output_price is None or input_tokens is None or output_tokens is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1_000_000


def _check_url(url: str) -> None:
    """Raise an error unless `url` is a valid base URL. The messages omit it, since it may contain credentials."""
    try:
        parts = urlsplit(url)
        is_valid = (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and _PRINTABLE_ASCII_PATTERN.fullmatch(url)
        )
    except ValueError:
        is_valid = False
    if not is_valid or len(url) > 2000:
        raise InvalidInputError(
            msg("The base URL must be an HTTP or HTTPS URL, such as https://host/v1 or http://127.0.0.1:8080/v1."),
            field="base_url",
        )
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise InvalidInputError(
            msg(
                "The base URL must not contain credentials, a query or a fragment. Put the API key in an "
                "environment variable."
            ),
            field="base_url",
        )
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise InvalidInputError(msg("The base URL must not end in /chat/completions."), field="base_url")

"""Validate images. The format is detected from the content, never from the file name."""

import hashlib
import io
import warnings
from dataclasses import dataclass, field

lazy import PIL.Image

from goldset.domain import limits
from goldset.errors import InvalidInputError
from goldset.i18n import msg

# Formats that every browser renders, and that cannot contain a script.
MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".gif", ".webp")


@dataclass(frozen=True)
class Image:
    """A stored image."""

    digest: str  # the SHA-256 of its bytes
    media_type: str
    data: bytes = field(repr=False)


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def check_image(name: str, data: bytes) -> Image:
    """Decode `data` and return it as an `Image`, so that a corrupt file is rejected before an annotator sees it."""
    if len(data) > limits.IMAGE_BYTES:
        limit = limits.IMAGE_BYTES // 10**6
        raise _make_image_error(
            msg("{file} is larger than the limit of {limit} MB for an image.", file=name, limit=limit)
        )
    try:
        # Pillow warns about unusual metadata and large sizes; `limits.IMAGE_PIXELS` is stricter than its limit.
        with (
            warnings.catch_warnings(action="ignore"),
            PIL.Image.open(io.BytesIO(data), formats=(*MEDIA_TYPES,)) as image,
        ):
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise PIL.Image.DecompressionBombError
            image.draft(None, (1, 1))  # decodes a JPEG completely, but at 1/8 scale
            image.load()
            image_format = "JPEG" if image.format == "MPO" else str(image.format)  # phones save photos as MPO
    except PIL.Image.DecompressionBombError as error:
        limit = limits.IMAGE_PIXELS // 10**6
        raise _make_image_error(
            msg("{file} is larger than the limit of {limit} megapixels.", file=name, limit=limit)
        ) from error
    except PIL.UnidentifiedImageError as error:
        raise _make_image_error(
            msg("{file} is not a PNG, JPEG, GIF or WebP image. Save it as one.", file=name)
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise _make_image_error(msg("{file} is a damaged image. Save it again.", file=name)) from error
    return Image(compute_digest(data), MEDIA_TYPES[image_format], data)


def _make_image_error(message: str) -> InvalidInputError:
    return InvalidInputError(message, field="images")

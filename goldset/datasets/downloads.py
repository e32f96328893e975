"""HTTP headers for file downloads."""

import re
from urllib.parse import quote


def build_download_headers(name: str, size: int) -> dict[str, str]:
    """Return headers that make a browser save the file `name` of `size` bytes, and never render it."""
    ascii_name = re.sub(r"[^\w.@+-]", "_", name, flags=re.ASCII)
    return {
        "Content-Type": "application/octet-stream",
        "Content-Length": str(size),
        "Content-Disposition": f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(name, safe='')}",
    }

"""URLs as they may be shown and stored."""

from urllib.parse import urlsplit


def without_secrets(path: str) -> str:
    """Drop a URL's user, password and query, which may hold credentials."""
    if "://" not in path:
        return path
    parts = urlsplit(path)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

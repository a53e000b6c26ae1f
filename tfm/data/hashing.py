"""The digest by which a run knows its inputs again. Stored runs hold it, so it must not change."""

import hashlib


def short_digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:20]

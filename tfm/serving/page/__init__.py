"""The page at `/`: one document, which may load nothing and may talk only to its own server."""

import base64
import functools
import hashlib
from importlib import resources


@functools.cache
def document() -> tuple[str, str]:
    """And its Content-Security-Policy."""
    markup, style, script = (_read(f"try.{suffix}") for suffix in ("html", "css", "js"))
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    markup = markup.replace("<!-- style -->", f"<style>{style}</style>")
    return markup.replace("<!-- script -->", f"<script>{script}</script>"), policy


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")

"""Libraries that only an extra installs."""

import importlib.util

from tfm.errors import UserError


def require(module: str, extra: str, purpose: str) -> None:
    if not importlib.util.find_spec(module):
        raise UserError(f"{purpose} needs the {extra} extra; run: pip install '.[{extra}]'")

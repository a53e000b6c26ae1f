"""Puts the attention page together from the files beside this one."""

import base64
import html
import json
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tfm.runtime.console import printable


class View(NamedTuple):
    kind: str
    weights: Float[np.ndarray, "layers heads queries keys"]
    queries: Sequence[str]
    keys: Sequence[str]
    sides: tuple[str, str]


def fragment(views: Iterable[View]) -> str:
    """HTML that can stand in any page, any number of times.

    The tokens and the markup travel as attributes, so the script is a constant that no text can end early.
    """
    data = json.dumps([_packed(view) for view in views])
    markup = f"<style>{_read('view.css')}</style>{_read('view.html')}"
    return (
        f'<tfm-attention data-views="{html.escape(data)}" data-markup="{html.escape(markup)}" '
        'data-lm-suppress-shortcuts="true">'  # or JupyterLab would take the arrow keys for itself
        "This view of attention needs JavaScript. In a notebook, run the cell or trust the notebook."
        f"</tfm-attention><script>{_read('view.js')}</script>"
    )


def document(body: str) -> str:
    return _read("document.html").replace("<!-- body -->", body)


def _packed(view: View) -> dict[str, object]:
    layers, heads, *_ = view.weights.shape
    return view._asdict() | {
        "layers": layers,
        "heads": heads,
        "queries": [printable(token) for token in view.queries],
        "keys": [printable(token) for token in view.keys],
        "weights": base64.b64encode(view.weights.astype("<f2").tobytes()).decode(),
    }


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")

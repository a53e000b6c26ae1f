"""Small models with random weights, as transformers and sentence-transformers save them, and what those compute.

`python -m tests.published.make` writes them anew.
"""

import json
import shutil
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
ENCODERS = ["roberta", "xlm-roberta", "modernbert"]
TRANSLATORS = ["t5", "flan-t5", "marian"]
TEXTS = [
    "the oak and the elm, red  blue   green ",
    "Café naïve 猫狗 🦜 ant bee moth wasp fly rain snow wind fog hail",
    "one cat",
]


def expected(name):
    return dict(np.load(FOLDER / f"{name}.npz"))


def copy(name, to):
    return Path(shutil.copytree(FOLDER / name, to / name))


def edit(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}) | changes))

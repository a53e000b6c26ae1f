"""Small models with random weights, as transformers and sentence-transformers save them, and what those compute.

`python -m tests.published.make [NAME...]` writes them anew.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

FOLDER = Path(__file__).parent
BERTS = ["bert", "distilbert", "roformer"]  # which have WordPiece
ENCODERS = ["roberta", "xlm-roberta", "modernbert", "mpnet", "deberta", "electra"]
TRANSLATORS = ["t5", "flan-t5", "marian", "nllb", "m2m100"]
TEXTS = [
    "the oak and the elm, red  blue   green ",
    "Café naïve 猫狗 🦜 ant bee moth wasp fly rain snow wind fog hail",
    "one cat",
]


def texts_for(name):
    """The small NLLB lacks the normalizer that would drop spare spaces."""
    return [" ".join(text.split()) for text in TEXTS] if name == "nllb" else TEXTS


def expected(name):
    return dict(np.load(FOLDER / f"{name}.npz"))


def copy(name, to):
    return Path(shutil.copytree(FOLDER / name, to / name))


def edit(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}) | changes))


def with_older_files(folder):
    """Puts `vocab.txt`, or `vocab.json` and `merges.txt`, in the place of a copy's `tokenizer.json`."""
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    return folder

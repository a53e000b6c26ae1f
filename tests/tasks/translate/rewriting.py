"""A translator whose network is a function of a text, so that a test knows just what the model writes."""

import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

import tfm
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.decoding.hypotheses import Hypotheses
from tfm.inference.model import Provenance
from tfm.tasks.translate.jax_network import JaxSearchNetwork
from tfm.tasks.translate.limits import Limits


@dataclass(frozen=True, eq=False)
class Rewriting(JaxSearchNetwork):
    rewrite: Callable[[str], str] = str

    def search(self, sources, config):
        found = []
        for source in sources:
            ids = np.array(
                [[*self.tokenizer.encode(self.rewrite(self.tokenizer.decode(source))), self.tokenizer.end_id]]
            )
            found.append(Hypotheses(ids, 0.0 * ids, np.array([ids.size]), np.zeros(1), np.ones(1, bool)))
        return found

    def attention(self, pairs):
        """Each character looks at the one that has its place, since each is a piece."""
        return [np.eye(len(target), len(source)) for source, target in pairs]


@cache
def _tokenizer():
    characters = string.ascii_letters + string.digits + string.punctuation
    return SentencePiece.train([" ".join(characters)], 260 + len(characters) + 1)


def rewriting(rewrite=str):
    network = Rewriting(None, {}, Limits(10_000, 1.0, "", True), _tokenizer(), None, rewrite)
    return tfm.Translator(_tokenizer(), network, Provenance("a function"))

"""word2vec and GloVe against gensim's word2vec: whole commands, and scores on the test sets that gensim ships.

tfm starts from the raw text. gensim gets the same words, split already, in the file format that it reads fastest.
gensim scores all three, so the scoring is the same.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gensim.models import KeyedVectors
from gensim.test.utils import datapath

import tfm
from benchmarks.texts import wiki_files
from tfm.data.readers.documents import Documents
from tfm.data.tokenizers.lexicon import split_words

GENSIM = """
import sys, gensim
text, out, workers, cbow = sys.argv[1:]
gensim.models.Word2Vec(corpus_file=text, sg=1 - int(cbow), vector_size=100, epochs=5, workers=int(workers)).wv.save(out)
"""


def timed(*command: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def scores(vectors: KeyedVectors) -> dict[str, float]:
    found = {name: vectors.evaluate_word_pairs(datapath(name))[1][0] for name in ("wordsim353.tsv", "simlex999.txt")}
    found["questions-words.txt"] = vectors.evaluate_word_analogies(datapath("questions-words.txt"))[0]
    return {name: round(100 * float(score), 1) for name, score in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["skip-gram", "cbow", "glove"])
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    training, valid = wiki_files(arguments.data)
    with tempfile.TemporaryDirectory() as folder:
        words = Path(folder, "words.txt")
        with words.open("w", encoding="utf-8") as file:
            file.writelines(" ".join(split_words(line, False)).lower() + "\n" for _, line in Documents(training))
        for kind in arguments.kinds:
            out, flags = (
                Path(folder, kind),
                ["glove"] if kind == "glove" else ["word2vec", *["--cbow"] * (kind == "cbow")],
            )
            seconds = timed("-m", "tfm", "pretrain", *flags, "--text", *training, "--valid-text", valid, "--out", out)
            tfm.load(out).export(out / "vectors.txt")
            found = {"tfm": {"seconds": seconds} | scores(KeyedVectors.load_word2vec_format(out / "vectors.txt"))}
            if kind != "glove":
                seconds = timed("-c", GENSIM, words, out / "gensim", len(os.sched_getaffinity(0)), int(kind == "cbow"))
                found["gensim"] = {"seconds": seconds} | scores(KeyedVectors.load(str(out / "gensim")))
            print(json.dumps({kind: found}), flush=True)


if __name__ == "__main__":
    main()

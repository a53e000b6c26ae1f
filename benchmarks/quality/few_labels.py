"""What pretraining is worth on 300 labelled examples: a model, the same from random weights, and TF-IDF."""

import argparse
import json
import random
import tempfile
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import tfm
from tfm.data.readers.examples import Columns
from tfm.data.readers.labelled import read_labelled
from tfm.tasks.tag.conll import read_conll

EXAMPLES = 300


def data_sets(data: Path) -> dict:
    tagged = [
        [example[:2] for example in read_conll(data / f"ud_ewt/en_ewt-ud-{part}.conllu.gz", Columns())]
        for part in ("train", "dev")
    ]
    messages = [(*e.texts, e.label) for e in read_labelled(data / "sms_spam/SMSSpamCollection", Columns(), False)[0]]
    return {"ud_ewt": ("tag", *tagged), "sms_spam": ("classify", messages[:-1000], messages[-1000:])}


def tf_idf(kind: str, train: list, scored: list) -> float:
    """Over character n-grams, of each word for tagging."""
    if kind == "tag":
        train, scored = ([pair for row in rows for pair in zip(*row, strict=True)] for rows in (train, scored))
    features = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4))
    pipeline = make_pipeline(features, LogisticRegression(C=30, max_iter=1000)).fit(*zip(*train, strict=True))
    return 100 * pipeline.score(*zip(*scored, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a run of tfm pretrain bert")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    arguments = parser.parse_args()
    for name, (kind, examples, scored) in data_sets(arguments.data).items():
        train = random.Random(0).sample(examples, EXAMPLES)
        accuracy = {"tf-idf": tf_idf(kind, train, scored)}
        for start, from_scratch in (("pretrained", False), ("random", True)):
            with tempfile.TemporaryDirectory() as out:
                model = tfm.finetune(kind, arguments.model, train, out=out, from_scratch=from_scratch)
                accuracy[start] = model.evaluate(scored)["accuracy"]
        print(json.dumps({"set": name, **accuracy}), flush=True)


if __name__ == "__main__":
    main()

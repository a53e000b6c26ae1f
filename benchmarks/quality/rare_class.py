"""BERT-Tiny on SMS spam with only 30 spam messages to train on, with and without class weights, over three seeds."""

import argparse
import json
from pathlib import Path

import tfm
from benchmarks.quality.finetune import MODEL
from tfm.data.readers.examples import Columns
from tfm.data.readers.labelled import read_labelled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    examples, _ = read_labelled(parser.parse_args().data / "sms_spam/SMSSpamCollection", Columns(), numeric=False)
    rows = [(*example.texts, example.label) for example in examples]
    ham, spam = ([row for row in rows[:-1000] if row[1] == label] for label in ("ham", "spam"))
    for weights in None, "balanced":
        models = (tfm.finetune("classify", MODEL, ham + spam[:30], class_weights=weights, seed=n) for n in range(3))
        scores = [model.evaluate(rows[-1000:]) for model in models]
        recalls = [score["classes"]["spam"]["recall"] for score in scores]
        print(
            json.dumps(
                {"class_weights": weights, "macro_f1": [score["f1"] for score in scores], "spam_recall": recalls}
            )
        )


if __name__ == "__main__":
    main()

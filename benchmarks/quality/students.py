"""Trains four teachers' students with default flags, and scores each beside its teacher.

The runs stay in `--folder`, so `make bench JOBS=...` can time them, and a second call only scores them again.
"""

import argparse
import csv
import json
import random
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import tfm
from benchmarks.texts import wiki_files
from tfm.data.readers.documents import Documents
from tfm.data.readers.examples import Columns
from tfm.data.readers.labelled import read_labelled
from tfm.data.segments import segments
from tfm.metrics.correlations import correlations
from tfm.runtime.process import use_each_core

MINILM, BERT_TINY = "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"
BERT_BASE = "google-bert/bert-base-uncased"
EACH_CLASS, OTHER_SENTENCES = 10, 15_000
BERT_STEPS, TUNED_ON = 60, 500


def rows_of(file: Path) -> list[list[str]]:
    with file.open(encoding="utf-8", newline="") as opened:
        return list(csv.reader(opened))


def exported(model, folder: Path, format: str, quantize: str | None = None):
    if not folder.exists():
        model.export(folder, format=format, quantize=quantize)
    return tfm.load(folder)


def classifiers(data: Path, folder: Path) -> tuple:
    """Each function of this kind gives a teacher and its student, and exports both."""
    file, by_class = data / "banking77/train.csv", defaultdict(list)
    for text, label in rows_of(file)[1:]:
        by_class[label].append((text, label))
    few = [row for rows in by_class.values() for row in rows[:EACH_CLASS]]
    run = folder / "teacher"
    teacher = tfm.load(run) if (run / "config.json").exists() else tfm.finetune("classify", MINILM, few, out=run)
    student = tfm.distill(teacher, file, student=BERT_TINY, out=folder / "student")
    exported(teacher, folder / "teacher-int8", "onnx", "int8")
    return exported(teacher, folder / "plain", "onnx"), student, exported(student, folder / "int8", "onnx", "int8")


def classifier_scores(data: Path, folder: Path) -> dict:
    models = zip(("teacher", "student", "int8"), classifiers(data, folder), strict=True)
    return {name: model.evaluate(data / "banking77/test.csv")["accuracy"] for name, model in models}


def embedders(data: Path, folder: Path) -> tuple:
    """On the sentences of stsb's training file, captions and Wikipedia, less any that its development file has."""
    similar, scored = (
        [text for row in rows_of(data / f"stsb/stsb-en-{part}.csv") for text in row[:2]] for part in ("train", "dev")
    )
    captions = (data / "multi30k/train.en").read_text(encoding="utf-8").splitlines()
    wiki = [part for _, paragraph in Documents(wiki_files(data)[0][:4]) for part in segments(paragraph)]
    others = [random.Random(0).sample(some, OTHER_SENTENCES) for some in (captions, wiki)]
    excluded = {text.strip().lower() for text in scored}
    texts = [text for some in (similar, *others) for text in some if text.strip().lower() not in excluded]
    teacher = tfm.load(MINILM)
    student = tfm.distill(teacher, texts=texts, out=folder / "student")
    exports = (
        exported(student, folder / name, "onnx", quantize) for name, quantize in (("float32", None), ("int8", "int8"))
    )
    return exported(teacher, folder / "plain", "onnx"), *exports


def embedder_scores(data: Path, folder: Path) -> dict:
    first, second, truth = zip(*rows_of(data / "stsb/stsb-en-dev.csv"), strict=True)

    def spearman(model) -> float:
        cosines = (model.embed(first, normalize=True) * model.embed(second, normalize=True)).sum(axis=1)
        return correlations(np.array(truth, float), cosines)["spearman"]

    return dict(zip(("teacher", "student", "int8"), map(spearman, embedders(data, folder)), strict=True))


def translators(data: Path, folder: Path) -> tuple:
    text, run = data / "multi30k", folder / "teacher"
    if not (run / "config.json").exists():
        valid = {"valid_source": text / "val.en", "valid_target": text / "val.de"}
        tfm.train(text / "train.en", text / "train.de", **valid, epochs=30, out=run)
    teacher = tfm.load(run)
    student = tfm.distill(teacher, text / "train.en", out=folder / "student")
    plain = exported(teacher, folder / "plain", "ctranslate2")
    return plain, student, exported(student, folder / "int8", "ctranslate2", "int8")


def translator_scores(data: Path, folder: Path) -> dict:
    plain, student, int8 = translators(data, folder)
    files = [data / f"multi30k/test_2016_flickr.{language}" for language in ("en", "de")]
    sides = {"teacher": (tfm.load(folder / "teacher"), {}), "teacher's export": (plain, {}), "student": (student, {})}
    sides |= {
        "int8 shortlist": (int8, {"shortlist": True}),
        "int8 shortlist greedy": (int8, {"shortlist": True, "beam": 1}),
    }
    return {name: model.evaluate(*files, **options)["bleu"] for name, (model, options) in sides.items()}


def bert_scores(data: Path, folder: Path) -> dict:
    """`tiny` gets the time that the student took with its teacher's passes. Start with an empty folder."""
    files, started = wiki_files(data)[0][:16], time.monotonic()
    student = tfm.distill(BERT_BASE, files, length=128, steps=BERT_STEPS, batch_tokens=2048, out=folder / "student")
    minutes = (time.monotonic() - started) / 60
    models = {"student": student, "tiny": tfm.pretrain("bert", files, minutes=minutes, out=folder / "tiny")}

    sentiment = [(*e.texts, e.label) for e in read_labelled(data / "sst2/train.tsv.gz", Columns(), False)[0]]
    intents = list(map(tuple, rows_of(data / "banking77/train.csv")[1:]))
    tasks = {"sst2": (sentiment, data / "sst2/dev.tsv"), "banking77": (intents, data / "banking77/test.csv")}
    found = {"minutes": minutes}
    for name, model in models.items():
        found[name] = {"blimp": model.evaluate(minimal_pairs=data / "blimp/first_40.jsonl.gz")["accuracy"]}
        for task, (examples, scored) in tasks.items():
            tuned = tfm.finetune("classify", model, random.Random(0).sample(examples, TUNED_ON), epochs=3)
            found[name][task] = tuned.evaluate(scored)["accuracy"]
    return found


KINDS = {
    "classifier": classifier_scores,
    "embedder": embedder_scores,
    "translator": translator_scores,
    "bert": bert_scores,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets that docs/results.md names")
    parser.add_argument("--folder", type=Path, default=Path("runs/students"))
    arguments = parser.parse_args()
    use_each_core()
    (folder := arguments.folder / arguments.kind).mkdir(parents=True, exist_ok=True)
    print(json.dumps(KINDS[arguments.kind](arguments.data, folder)))


if __name__ == "__main__":
    main()

"""The usual fine-tuning recipe in transformers: AdamW 3e-4, 10% warm-up, linear decay, 4 epochs, sorted batches of 32.

It borrows only `tfm`'s readers and SQuAD's formula, which import no JAX.
"""

import random
from functools import partial

import numpy as np
import torch
import transformers
from scipy.stats import spearmanr
from seqscore.scoring import score_label_sequences

from tfm.data.readers.examples import Columns
from tfm.data.readers.labelled import read_labelled
from tfm.metrics.texts import answer_scores
from tfm.tasks.qa.squad import read_squad
from tfm.tasks.tag.conll import read_conll

EPOCHS, BATCH, RATE, IGNORED = 4, 32, 3e-4, -100


def train_and_score(kind: str, name: str, train: str, dev: str, seed: int, precision: str) -> dict:
    torch.manual_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    job = {"classify": texts, "regress": texts, "tag": words, "qa": questions}[kind]
    return job(kind, name, tokenizer, partial(fit, seed=seed, precision=precision), train, dev)


def texts(kind, name, tokenizer, fit, *files):
    train, dev = (read_labelled(file, Columns(), kind == "regress")[0] for file in files)
    labels = sorted({example.label for example in train}) if kind == "classify" else [None]

    def encode(examples):
        found = tokenizer(*map(list, zip(*(e.texts for e in examples), strict=True)), truncation=True, max_length=512)
        return dict(found, labels=[labels.index(e.label) if kind == "classify" else e.label for e in examples])

    model, scored = load("SequenceClassification", name, len(labels)), encode(dev)
    logits = np.array([row[0] for row in predict(fit(model, encode(train)), scored)])
    if kind == "regress":
        return {"spearman": 100 * spearmanr(logits[:, 0], scored["labels"]).statistic}
    return {"accuracy": 100 * np.mean(logits.argmax(axis=1) == scored["labels"])}


def words(kind, name, tokenizer, fit, *files):
    train, dev = (read_conll(file, Columns()) for file in files)
    labels = sorted({tag for example in train for tag in example.label})

    def encode(examples):
        found = tokenizer(
            [
                [w if tokenizer.tokenize(w) else "[UNK]" for w in e.texts]
                if not "".join(e.texts).isascii()
                else list(e.texts)
                for e in examples
            ],
            is_split_into_words=True,
        )
        targets = []
        for number, example in enumerate(examples):
            owners = found.word_ids(number)
            firsts = [None if word == before else word for before, word in zip([None, *owners], owners, strict=False)]
            targets.append([IGNORED if word is None else labels.index(example.label[word]) for word in firsts])
        return dict(found, labels=targets)

    model, scored = load("TokenClassification", name, len(labels)), encode(dev)
    rows = zip(predict(fit(model, encode(train)), scored), scored["labels"], strict=True)
    tags = [
        [labels[n] for n, t in zip(row[0].argmax(-1), targets, strict=False) if t != IGNORED] for row, targets in rows
    ]
    true = [example.label for example in dev]
    if "O" in labels:
        return {"f1": 100 * score_label_sequences(tags, true, "BIO", repair="conlleval")[0].f1}
    return {"accuracy": 100 * np.mean(np.concatenate(tags) == np.concatenate(true))}


def questions(kind, name, tokenizer, fit, *files):
    train, dev = map(read_squad, files)

    def encode(examples):
        options = {"max_length": 384, "stride": 128, "return_overflowing_tokens": True, "return_offsets_mapping": True}
        found = tokenizer(
            *map(list, zip(*(e.texts for e in examples), strict=True)), truncation="only_second", **options
        )
        windows, spans = [], []
        for number, owner in enumerate(found.pop("overflow_to_sample_mapping")):
            indices, offsets = (
                np.flatnonzero(np.array(found.sequence_ids(number)) == 1),
                found["offset_mapping"][number],
            )
            text, start = examples[owner].label[0]
            inside = [place for place in indices if offsets[place][1] > start and offsets[place][0] < start + len(text)]
            whole = inside and offsets[inside[0]][0] <= start and offsets[inside[-1]][1] >= start + len(text)
            spans.append((inside[0], inside[-1]) if whole else (0, 0))
            windows.append((owner, indices, offsets))
        del found["offset_mapping"]
        return dict(
            found, **dict(zip(("start_positions", "end_positions"), zip(*spans, strict=True), strict=True))
        ), windows

    model, (scored, windows) = load("QuestionAnswering", name, 2), encode(dev)
    best = {}
    for (starts, ends), (owner, indices, offsets) in zip(
        predict(fit(model, encode(train)[0]), scored), windows, strict=True
    ):
        lengths = indices[None] - indices[:, None]
        totals = np.where((lengths >= 0) & (lengths < 30), starts[indices, None] + ends[None, indices], -np.inf)
        first, last = indices[list(np.unravel_index(totals.argmax(), totals.shape))]
        found = totals.max(), dev[owner].texts[1][offsets[first][0] : offsets[last][1]]
        best[owner] = max(best.get(owner, found), found)
    return {"f1": 100 * np.mean([answer_scores(best[n][1], [a.text for a in e.label])[1] for n, e in enumerate(dev)])}


def load(head, name, labels):
    """With no dropout on attention weights, which `tfm` has not either."""
    model = getattr(transformers, f"AutoModelFor{head}")
    return model.from_pretrained(name, num_labels=labels, attention_probs_dropout_prob=0.0)


def batches(columns):
    def tensor(name, rows):
        if not isinstance(rows[0], list):
            return torch.tensor(rows)
        longest = max(map(len, rows))
        return torch.tensor([row + [IGNORED if name == "labels" else 0] * (longest - len(row)) for row in rows])

    order = sorted(
        range(len(columns["input_ids"])), key=lambda n: (len(columns["input_ids"][n]), random.Random(n).random())
    )
    parts = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
    return [(part, {name: tensor(name, [rows[n] for n in part]) for name, rows in columns.items()}) for part in parts]


def fit(model, columns, seed, precision):
    made, rng = batches(columns), random.Random(seed)
    optimizer = torch.optim.AdamW(model.train().parameters(), RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, EPOCHS * len(made) // 10, EPOCHS * len(made))
    for _ in range(EPOCHS):
        for _, batch in rng.sample(made, len(made)):
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
                loss = model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    return model.eval()


@torch.inference_mode()
def predict(model, columns):
    found = {}
    for members, batch in batches(columns):
        found.update(zip(members, zip(*(x.numpy() for x in model(**batch)[1:]), strict=True), strict=True))
    return [found[number] for number in range(len(found))]

"""A tag for each word: entities, or plain tags such as parts of speech."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from statistics import mode
from typing import Any

import numpy as np
from scipy.special import softmax

from tfm.data.datasets.windows import centred_windows
from tfm.data.readers.examples import Columns, Example, from_python, sources
from tfm.data.readers.records import as_cell
from tfm.data.readers.tags import (
    OUTSIDE,
    entities,
    iob2,
    is_entity_tag,
    lacks_prefixes,
    marks_entities,
    usual_spellings,
    with_prefixes,
)
from tfm.data.readers.unlabelled import Needs
from tfm.data.tokenizers.words import Words, encode_sentences
from tfm.errors import UserError
from tfm.metrics.classes import class_scores, entity_scores
from tfm.runtime.console import counted, listed, say, warn
from tfm.tasks.finetune.labels import Labels, respelled
from tfm.tasks.finetune.problem import Data, Metadata, Pace, Prediction, Problem, Reading, compared, texts_of
from tfm.tasks.tag.conll import read_conll
from tfm.tasks.tag.splitting import Splitter, Word, learn_splitting


class Tagging(Problem):
    """A word's tag is read at its first token; or at its last, by a model that does not see ahead.

    Training also teaches the parts of a word that raw text would split off, since `predict` will ask about them.
    `splitting` in the metadata says how. A published head has no `columns` there, and may spell its tags in any way.
    """

    name = "tag"
    head = "token"
    pace = Pace(rate=3, steps=200)
    facts = (
        "labels",
        "columns",
        "splitting",
        *(f"splitting.{name}" for name in ("characters", "words", "spaces", "cuts")),
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        names = self.metadata["labels"]
        tags = names if "columns" in self.metadata else _with_usual_marks(names)
        self.has_entities = marks_entities(tags)
        self.labels = Labels(names)
        self._usual = dict(zip(names, tags, strict=True))
        self._kinds = Labels([entity.kind for tag in tags for entity in entities([tag])])
        self._splitter = Splitter(**self.metadata.get("splitting", {}))

    @property
    def known_labels(self) -> Sequence[str]:
        return list(self._usual.values()) if self.has_entities else self.labels.names

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("f1", "precision", "recall", "accuracy") if self.has_entities else ("accuracy", "f1")

    @classmethod
    def read_training(cls, data: Data, columns: Columns, options: Any) -> tuple[list[Example], Metadata]:
        examples = _sentences(data, columns)
        if lacks_prefixes(tag for example in examples for tag in example.label):
            say("the tags have no B- or I-, and O is the commonest, so the others are read as entities")
            examples = _with_prefixes(examples)
        labels = sorted({tag for example in examples for tag in example.label})
        if len(labels) == 1:
            raise UserError(
                f"{examples[0].where()} and every word after it have the tag {labels[0]!r}; check --label-column"
            )
        firsts = {tag: partial(e.where, n) for e in reversed(examples) for n, tag in enumerate(e.label)}
        if fault := respelled(firsts.items()):  # some sets of tags do tell `ng` from `Ng`
            warn(f"{fault}; spell them alike unless they differ")
        if marks_entities(labels):
            examples = list(map(_in_iob2, examples))
            kinds = sorted({tag[2:] for example in examples for tag in example.label} - {""})
            labels = [OUTSIDE, *(f"{role}-{kind}" for kind in kinds for role in "BI")]
            say(f"entities: {', '.join(kinds)}")
        else:
            say(f"{counted(len(labels), 'plain tag')}: {listed(labels, 20)}")
        splitting = learn_splitting(example.texts for example in examples)
        return examples, {"labels": labels, "columns": columns[:3]} | ({"splitting": splitting} if splitting else {})

    def read(self, data: Data, columns: Columns) -> list[Example]:
        earlier = Columns(*self.metadata.get("columns", ()))
        label = earlier.label if columns.label is None else columns.label
        examples = _sentences(data, columns._replace(text=columns.text or earlier.text, label=label))
        if self.has_entities and not marks_entities(tag for example in examples for tag in example.label):
            examples = _with_prefixes(examples)
        return [self._known(_in_iob2(example) if self.has_entities else example) for example in examples]

    def classes(self, example: Example) -> Iterable[str]:
        return set(example.label)

    @property
    def needs(self) -> Needs:
        return Needs(verbatim=True)

    def answer(self, prediction: Prediction) -> tuple[Any, float | None]:
        """The entities, or else each word with its tag. The score is that of the least certain tag."""
        words = [{"word": word, "tag": tag} for word, tag in zip(prediction["words"], prediction["tags"], strict=True)]
        return prediction["entities"] if self.has_entities else words, min(prediction.get("_scores", ()), default=None)

    def parse(self, given: Any, place: str) -> Example:
        texts = texts_of(given, place)
        text = " ".join(texts)
        if isinstance(given, str):
            spans = self._splitter.spans(text)
        else:
            ends = np.cumsum([len(word) + 1 for word in texts], dtype=int) - 1
            spans = [(int(end) - len(word), int(end)) for word, end in zip(texts, ends, strict=True)]
        return Example.at(place, (Word.of(text, start, end) for start, end in spans))

    def encode(self, examples: list[Example]) -> list[Reading]:
        readings = []
        for example, words in zip(examples, encode_sentences(self.tokenizer, [e.texts for e in examples]), strict=True):
            targets = self._targets(example.label, words) if example.label else ()
            windows = centred_windows(self.tokenizer, words.ids, words.reads, self.length, targets)
            readings.append(Reading(windows, np.searchsorted(words.parts, words.firsts)))
        return readings

    def decide(self, example: Example, reading: Reading, logits: list[np.ndarray]) -> Prediction:
        if not logits:
            return {"words": [], "tags": [], "entities": []}
        probabilities = softmax(np.concatenate(logits)[reading.notes], axis=-1)
        words, tags = example.texts, [self.labels.names[number] for number in probabilities.argmax(axis=-1)]
        scores = probabilities.max(axis=-1)
        spans: Any = entities(self._in_iob2(tags)) if self.has_entities else zip(tags, count(), count(1))
        found = []
        for kind, first, end in spans:
            a, b = words[first], words[end - 1]
            if isinstance(a, Word) and isinstance(b, Word):
                start, stop, score = a.start, b.start + len(b), float(scores[first:end].mean())
                found.append({"text": a.text[start:stop], "label": kind, "start": start, "end": stop, "score": score})
        record = {"words": list(map(str, words)), "tags": tags, "entities": found if self.has_entities else []}
        return record | {"_scores": scores.tolist(), "_spans": found}

    def review(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        """A sentence's score is that of its least certain tag."""
        tags = self._in_iob2(prediction["tags"])
        return compared(list(example.label), list(tags), min(prediction["_scores"])) | {"scores": prediction["_scores"]}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> dict[str, Any]:
        true = [example.label for example in examples]
        predicted = [self._in_iob2(prediction["tags"]) for prediction in predictions]
        true_tags, predicted_tags = ([tag for tags in side for tag in tags] for side in (true, predicted))
        scores = class_scores(true_tags, predicted_tags, self.labels.names) | {"words": len(true_tags)}
        return scores | entity_scores(true, predicted) if self.has_entities else scores

    def commonest_guesses(self, examples: Sequence[Example]) -> list[Prediction]:
        commonest = mode(tag for example in examples for tag in example.label)
        return [] if self.has_entities else [{"tags": [commonest] * len(example.label)} for example in examples]

    def _in_iob2(self, tags: Sequence[str]) -> Sequence[str]:
        """The head's own labels, if they mark entities."""
        return iob2([self._usual[tag] for tag in tags]) if self.has_entities else tags

    def _known(self, example: Example) -> Example:
        tags = list(example.label)
        for place, tag in enumerate(tags):
            if not self.has_entities:
                tags[place] = self.labels.match(tag, example.where(place))
            elif tag != OUTSIDE:
                tags[place] = tag[:2] + self._kinds.match(tag[2:], example.where(place))
        return example._replace(label=tuple(tags))

    def _targets(self, tags: Sequence[str], words: Words) -> list[int]:
        firsts, targets, word = set(words.firsts), [], -1
        for part in words.parts:
            if part in firsts:
                word += 1
            goes_on = self.has_entities and part not in firsts and tags[word] != OUTSIDE
            targets.append(self.labels.numbers["I" + tags[word][1:] if goes_on else tags[word]])
        return targets


def _sentences(data: Data, columns: Columns) -> list[Example]:
    if columns.ignored:
        raise UserError("--ignore-label skips rows of a table, and does not apply to tagging; leave it out")

    def tagged(words: Sequence[str], tags: Sequence[Any]) -> tuple[Sequence[str], tuple[str, ...]]:
        if isinstance(words, str) or isinstance(tags, str) or len(words) != len(tags) or not all(map(as_cell, tags)):
            raise ValueError
        return list(words), tuple(map(str, tags))

    form, examples = "a list of words and a list of as many tags", []
    for source, is_table in sources(data):
        examples += read_conll(source, columns) if is_table else from_python(source, tagged, form)
    tags = {tag for example in examples for tag in example.label}
    usual = usual_spellings(tags) if len(tags) > 1 or columns.known else {}
    if any(tag in columns.known or f"B-{tag}" in columns.known for tag in usual):
        return examples  # the model has learned them as they are spelled
    return [example._replace(label=tuple(usual.get(tag, tag) for tag in example.label)) for example in examples]


def _with_usual_marks(names: Sequence[str]) -> Sequence[str]:
    """A published head's labels. Beside an `O`, those with no marks are kinds of entity."""
    usual = usual_spellings(names)
    tags = [OUTSIDE if name.upper() == OUTSIDE else usual.get(name, name) for name in names]
    if marks_entities(tags):
        return tags
    if OUTSIDE not in tags:
        return names
    return [tag for (tag,) in with_prefixes([[tag] for tag in tags])]


def _with_prefixes(examples: list[Example]) -> list[Example]:
    labels = with_prefixes([example.label for example in examples])
    return [example._replace(label=label) for example, label in zip(examples, labels, strict=True)]


def _in_iob2(example: Example) -> Example:
    for place, tag in enumerate(example.label):
        if not is_entity_tag(tag):
            raise UserError(f"{example.where(place)} has the tag {tag[:60]!r}, among entity tags such as B-PER and O")
    return example._replace(label=iob2(example.label))

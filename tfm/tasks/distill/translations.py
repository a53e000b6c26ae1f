"""Distils a translator: the student trains on its teacher's translations (Kim and Rush 2016)."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfm.data.readers.pairs import Pair
from tfm.data.segments import segments
from tfm.data.tokenizers.multilingual import Multilingual
from tfm.inference.lines import Lines, as_texts, unheeded
from tfm.runs.jobs import Job
from tfm.runs.resolver import Resolver
from tfm.runs.spec import Recipe
from tfm.tasks.distill.review import Review
from tfm.tasks.distill.teaching import taught, whole
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.prepare import recipe_of, translation_job
from tfm.tasks.translate.segmenting import Splitter
from tfm.tasks.translate.task import TranslationTask
from tfm.tasks.translate.texts import TextOptions

AGREEMENT = "has a BLEU of {bleu:.1f} and a chrF of {chrf:.1f} against the teacher's translations of held-out text"


@dataclass(frozen=True)
class TaughtPairs:
    pairs: list[Pair]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self.pairs)

    def __str__(self) -> str:
        return "the teacher's translations"


def prepare(resolver: Resolver) -> Job[TranslationTask]:
    recipe = _recipe(resolver)
    options = recipe.options
    teacher = resolver.teacher
    if isinstance(teacher.tokenizer, Multilingual) or not isinstance(resolver.start.tokenizer, Multilingual):
        teacher = teacher.speaking(options.source_language, options.target_language)
    lines, valid_lines = resolver.data.as_inputs(teacher.needs(1))
    pairs = _translated(resolver, teacher, options, lines)
    valid_pairs = None if valid_lines is None else _translated(resolver, teacher, options, valid_lines)

    def ask(model: Any, texts: list[str]) -> object:
        return model.translate(texts, prefix=options.prefix)

    job = translation_job(resolver, recipe, pairs, valid_pairs, teacher.limits.languages)
    return replace(
        job, review=Review(teacher, [source for source, _ in job.task.valid_pairs], ask, AGREEMENT.format_map)
    )


def _recipe(resolver: Resolver) -> Recipe:
    """A teacher's translations have less noise than people's, and a shallow decoder takes longer to learn them."""
    recipe = recipe_of(resolver)
    if resolver.basis:
        return recipe
    training = recipe.training
    chosen = {"dropout": recipe.model.dropout / 2, "learning_rate": training.learning_rate / 2}
    if training.epochs:
        chosen["epochs"] = 2 * training.epochs
    return recipe.updated(chosen).updated(resolver.given)


def _translated(resolver: Resolver, teacher: Any, options: Any, lines: Lines[Any]) -> TaughtPairs:
    """Of each sentence, if the teacher takes those one at a time. One that it cannot finish teaches nothing."""
    split = teacher.segmenter.splitter("auto", options.prefix)
    sources = list(dict.fromkeys(source for line in as_texts(lines) for source in _sources(split, line)))

    def translate(some: Sequence[str]) -> np.ndarray:
        quiet = Lines(some, notify=unheeded)
        found = teacher.search_lines(quiet, TextOptions(prefix=options.prefix), SearchConfig())
        return np.frombuffer(json.dumps([best.text if best.finished else "" for (best,) in found]).encode(), np.uint8)

    key = [options.prefix, options.source_language, options.target_language, teacher.limits]
    targets = [text for part in taught(resolver, key, sources, translate) for text in json.loads(whole(part).tobytes())]
    return TaughtPairs(list(zip(sources, targets, strict=True)))


def _sources(split: Splitter, line: str) -> list[str]:
    """Each after any instruction that the line opens with."""
    instruction, text = split.instruction_of(line)
    parts = segments(text) if split.takes_sentences(instruction) else [text]
    return [f"{instruction} {part.strip()}".lstrip() for part in parts if part.strip()]

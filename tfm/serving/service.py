"""What a loaded model can be asked over HTTP, as jobs for the batcher. It knows no protocol."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tfm.catalogue import PROBLEMS
from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.inference.vectors import VectorConfig
from tfm.runtime.console import muted
from tfm.serving.batcher import Job
from tfm.serving.config import ServerConfig
from tfm.serving.directions import Direction, Directions
from tfm.tasks.search.retrievers import Dense
from tfm.tasks.translate.network import SearchConfig
from tfm.tasks.translate.texts import TextOptions
from tfm.tasks.translate.translations import Translation

Task = Literal["embed", "rerank", "predict", "fill-mask", "translate", "generate"]
TURN = 128  # short texts. A longer turn packs better, and keeps other callers waiting for longer
MOST_GUESSES = 100  # for a mask. So many are always computed, since their number is compiled in
CPU_PROMPTS, ACCELERATOR_PROMPTS = 4, 32  # continued together on each device


class Embedded(NamedTuple):
    vector: Any
    tokens: int


class Prompt(NamedTuple):
    text: str
    number: int  # in its own request, so that its draws do not depend on the others in its turn


def tasks_of(model: Any) -> tuple[Task, ...]:
    """Those that it was trained for."""
    match model.task:
        case "translate":
            return ("translate",)
        case "gpt":
            return ("generate",)
        case "masked_lm" if model.fills_masks:
            return "embed", "rerank", "fill-mask"
        case "embed":  # it picks among the labels that it is given
            return "embed", "rerank", "predict"
        case task if task in PROBLEMS:
            return ("predict", "rerank") if model.scores_pairs else ("predict",)
    return "embed", "rerank"


@dataclass(frozen=True, eq=False)
class Service:
    """The `model` is steady. The last three fields are the command's flags, which a request can only add to."""

    model: Any
    name: str
    config: ServerConfig
    vectors: VectorConfig
    texts: TextOptions
    search: SearchConfig

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        return tasks_of(self.model)

    @cached_property
    def directions(self) -> Directions:
        return Directions.of(self.model, self.texts.prefix)

    @cached_property
    def retriever(self) -> Dense:
        return Dense(self.model.pooler, replace(self.vectors, prompt=None, prompt_name=None))

    @property
    def turn(self) -> int:
        """A GPT's batches are slow and small, and no caller should wait for those behind it."""
        return self._prompts_at_once() * _devices().count if "generate" in self.tasks else TURN

    @muted(True)  # what it would say of these texts
    def warm(self) -> None:
        """Compiles all that any request can need, and raises the faults of the command's flags."""
        if "translate" in self.tasks:
            direction = self.directions.example()
            self.model.speaking(*direction.languages).network.warm(self.search)
            self.translating(direction, confidence=True)(Lines(["<b>One</b> word."]))
        if "generate" in self.tasks:
            self.model.sampler.warm(self._sampling(max_tokens=self.config.max_tokens))
        for count in 1, TURN // 2:  # an engine has one session for a lone text, and another for many
            if "embed" in self.tasks:
                self.embedding()(Lines(["word"] * count))
            elif "predict" in self.tasks:
                self.predicting()(Lines([("word",) * self.model.problem.needs.counts[0]] * count))
        if "fill-mask" in self.tasks:
            self.filling()(Lines(["[MASK]"]))

    def embedding(self, **options: Any) -> Job:
        """Gives an `Embedded` for each text. An option that is None was not given."""
        given = {name: value for name, value in options.items() if value is not None}
        own = replace(self.vectors, prompt=None) if "prompt_name" in given else self.vectors
        return Job(self._embedded, (replace(own, **given),))

    def scoring_pairs(self) -> Job:
        return Job(self.model.pair_scores, (self.vectors.batch_size,))

    def predicting(self, labels: Sequence[str] | None = None, template: str | None = None) -> Job:
        """With `labels`, it picks among those."""
        if labels is None and self.model.task == "embed":
            raise UserError("this model has no labels of its own; give parameters.candidate_labels to pick among")
        return Job(self._predictions, (labels, template))

    def filling(self) -> Job:
        return Job(self.model.mask_guesses, (min(MOST_GUESSES, len(self.model.tokenizer)),))

    def translating(self, direction: Direction, confidence: bool = False) -> Job:
        return Job(self._translations, (direction, confidence))

    def translating_pages(self, direction: Direction) -> Job:
        return Job(self._translated_pages, (direction,))

    def generating(self, **options: Any) -> Job:
        """Takes a `Prompt` for each input. An option that is None was not given."""
        config = self._sampling(**{name: value for name, value in options.items() if value is not None})
        if options.get("max_tokens") and config.max_tokens > self.config.max_tokens:
            raise UserError(f"this server writes at most {self.config.max_tokens} tokens; its --max-tokens sets that")
        return Job(self._continued, (replace(config, max_tokens=min(config.max_tokens, self.config.max_tokens)),))

    def _embedded(self, lines: Lines[str], config: VectorConfig) -> Iterable[Embedded]:
        vectors = self.model.embed(lines, **vars(config))
        return map(Embedded, vectors, map(len, self.model.tokenizer.encode_all(lines)))

    def _predictions(self, lines: Lines[Any], labels: Sequence[str] | None, template: str | None) -> list[Any]:
        answerer = self.model.answerer(labels, template)
        return answerer.predictions(self.model.network, lines, self.vectors.batch_size)

    def _translations(self, lines: Lines[str], direction: Direction, confidence: bool) -> list[list[Translation]]:
        options, search = replace(self.texts, prefix=direction.prefix), replace(self.search, scores_tokens=confidence)
        return self.model.speaking(*direction.languages).search_lines(lines, options, search)

    def _translated_pages(self, pages: Lines[str], direction: Direction) -> list[str]:
        options = replace(self.texts, prefix=direction.prefix)
        return self.model.speaking(*direction.languages).translated_pages(pages, options, self.search)

    def _continued(self, prompts: Lines[Prompt], config: Any) -> list[str]:
        texts = prompts.replaced(prompt.text for prompt in prompts)
        return self.model.continued(texts, [prompt.number for prompt in prompts], config)

    def _sampling(self, **options: Any) -> Any:
        from tfm.tasks.language_model.sampler import SamplingConfig  # imports JAX

        return SamplingConfig(batch_size=self._prompts_at_once(), **options)

    def _prompts_at_once(self) -> int:
        return CPU_PROMPTS if _devices().platform == "cpu" else ACCELERATOR_PROMPTS


def _devices() -> Any:
    from tfm.runtime.target import Target  # imports JAX

    return Target.here()

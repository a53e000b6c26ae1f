"""A trained GPT and a trained ELMo."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, Self

import jax
import numpy as np
from jaxtyping import Array, Float

from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.passages import survey
from tfm.data.datasets.streams import StreamRows
from tfm.data.datasets.windows import Window, WindowBatch, sliding
from tfm.data.readers.documents import Paragraphs
from tfm.data.readers.unlabelled import Needs
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.lexicon import CharacterEncoder
from tfm.data.tokenizers.protocol import Segment
from tfm.inference.batching import ByRows
from tfm.inference.buckets import Buckets
from tfm.inference.card import Use, write_card
from tfm.inference.jax_network import JaxNetwork, of_labels
from tfm.inference.lines import Lines, as_texts
from tfm.inference.model import require_format
from tfm.inference.scoring import scoring
from tfm.inference.tables import TextColumns, answered, asks_for_table
from tfm.inference.tokenising import encode_lines
from tfm.interop.huggingface.folders import Published, write_published
from tfm.kernels.choice import for_inference
from tfm.layers.pooling import gather
from tfm.models.gpt import Gpt
from tfm.runs.own_parts import overrides_of
from tfm.runtime.devices import Params
from tfm.runtime.paths import PathLike, as_path, scratch_folder
from tfm.runtime.target import Target
from tfm.tasks.language_model.loss import language_scores, language_sums, language_weights
from tfm.tasks.language_model.sampler import Sampler, SamplingConfig
from tfm.tasks.pretraining.model import Pretrained
from tfm.tasks.pretraining.scoring import score_lines
from tfm.training.evaluation import Evaluator

ELMO_LENGTH = 512  # words in a window; an LSTM has no limit of its own
EVALUATION_TOKENS = 2048

USE = Use("a GPT", "text-generation", "tfm generate . --input prompts.txt")


class LanguageModel(Pretrained):
    network: JaxNetwork

    @staticmethod
    @abstractmethod
    def rows_of(corpus: Corpus, tokenizer: Any, length: int, most: int | None = None) -> StreamRows: ...

    def evaluate_text(self, paragraphs: Paragraphs) -> dict[str, Any]:
        with scratch_folder() as cache:
            corpus = Corpus(survey(paragraphs), self.tokenizer, cache)
            corpus.report("evaluation", tolerated=0.4)
            rows = self.rows_of(corpus, self.tokenizer, self.length)
            sums = partial(language_sums, self.network.fast)
            evaluator = Evaluator(sums, partial(language_weights, self.module), identity=sums)
            scores = language_scores(evaluator.means(self.params, rows, max(1, EVALUATION_TOKENS // self.length)))
            return scores | {"tokens": rows.tokens, "examples": rows.units}


class Generator(LanguageModel):
    """A GPT. Made by `tfm.load` and `tfm.pretrain`."""

    noun = "a GPT"
    trained_by = "gpt"

    @staticmethod
    def rows_of(corpus: Corpus, tokenizer: BytePairs, length: int, most: int | None = None) -> StreamRows:
        return StreamRows(corpus, "documents", (tokenizer.end_id, tokenizer.end_id), length, most)

    def generate(
        self,
        prompts: Iterable[str],
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        max_tokens: int = 50,
        seed: int = 0,
        batch_size: int = 32,
    ) -> list[str]:
        """What follows each prompt, up to the end of its document. A blank prompt begins a new one."""
        config, prompts = SamplingConfig.of(locals()), as_texts(prompts)
        return self.continued(prompts, range(prompts.first, prompts.first + len(prompts)), config)

    def continued(self, prompts: Lines[str], numbers: Sequence[int], config: SamplingConfig) -> list[str]:
        """The seed and a prompt's number decide its draws."""
        encoded = encode_lines(self.tokenizer, prompts, self.length, "only the end of each is read")
        return [self.tokenizer.decode(ids) for ids in self.sampler(encoded, numbers, config)]

    @property
    def sampler(self) -> Sampler:
        module = for_inference(self.module, Target.here())  # a step has too few queries for fused attention
        return Sampler(module, self.params, self.tokenizer, Buckets.of(self.length, self.network.is_steady))

    def score(self, lines: Iterable[str] | Any, *, batch_size: int = 32, text_columns: TextColumns = None) -> Any:
        """For each line, its number of `tokens`, and their `log_probability` as the start of a document."""
        if asks_for_table(lines, text_columns):
            return answered(lines, text_columns, scoring(partial(self.score, batch_size=batch_size), Needs()))
        windows = partial(causal_windows, start_id=self.tokenizer.end_id, length=self.length)
        run = partial(self.network.run, causal_log_probabilities, ())
        return score_lines(self.tokenizer, lines, self.length, self.length - 1, windows, run, batch_size)

    def export(self, out: PathLike, *, format: Literal["huggingface"] = "huggingface") -> None:
        """Writes a folder that transformers' `AutoModelForCausalLM` and `AutoTokenizer` load."""
        require_format(self, format, "huggingface")
        model = Published(self.trained_by, self.module.config, self.params, self.tokenizer, self.length)
        card = partial(write_card, model=self, use=USE, format=format, quantize=None, facts={})
        write_published(as_path(out), model, overrides_of(self.module), card)

    def for_finetuning(self) -> Self:
        """With the start, delimiter and extract tokens, whose embeddings are drawn like those of the others."""
        tokenizer, params = self.tokenizer.with_task_tokens(), jax.device_get(self.params)["params"]
        table, added = params["embedding"]["table"][: len(self.tokenizer)], len(tokenizer) - len(self.tokenizer)
        fresh = np.random.default_rng(0).normal(table.mean(axis=0), table.std(axis=0), (added, table.shape[1]))
        params["embedding"]["table"] = np.concatenate([table, fresh], dtype=np.float32)
        module = self.module.clone(config=self.module.config.updated({"vocab_size": len(tokenizer)}))
        return self.assemble(tokenizer, module, {"params": params}, self.network.limits, self.provenance)


class Bidirectional(LanguageModel):
    """An ELMo."""

    noun = "an ELMo"
    trained_by = "elmo"

    @staticmethod
    def rows_of(corpus: Corpus, tokenizer: CharacterEncoder, length: int, most: int | None = None) -> StreamRows:
        return StreamRows(corpus, "sentences", (tokenizer.start, tokenizer.end), length, most)


def causal_windows(ids: list[int], start_id: int, length: int) -> Iterator[Window]:
    """Each token is predicted once. After the first window, it has half a window or more before it."""
    ids, done = [start_id, *ids], 1
    for span in sliding(len(ids), length, length // 2):
        if done < span.stop:
            segment = Segment(ids[span.start : span.stop], [0] * len(span), [0], summary=0)
            yield Window([segment], np.arange(done, span.stop) - span.start)
        done = span.stop


@partial(ByRows, fixed=1)
def causal_log_probabilities(module: Gpt, params: Params, batch: WindowBatch) -> Float[Array, "batch indices"]:
    """Of the tokens at the indices, each from the state before it."""
    states = gather(module.bind(params).decode(batch.tokens), batch.indices - 1)
    logits = partial(module.apply, params, method=lambda model, x: model.embedding.logits(x))
    return of_labels(logits, states, gather(batch.tokens.ids, batch.indices))

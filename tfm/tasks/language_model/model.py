"""A trained GPT and a trained ELMo."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, Self

import jax
import numpy as np

from tfm.data.datasets.corpus import Corpus
from tfm.data.datasets.passages import survey
from tfm.data.datasets.streams import StreamRows
from tfm.data.readers.documents import Paragraphs
from tfm.data.tokenizers.byte_pairs import BytePairs
from tfm.data.tokenizers.lexicon import CharacterEncoder
from tfm.inference.lines import as_lines
from tfm.inference.scoring import Score, causal_log_probabilities, causal_windows
from tfm.interop.huggingface.folders import Published, write_published
from tfm.kernels.choice import for_inference
from tfm.runtime.paths import PathLike, as_path, scratch_folder
from tfm.runtime.target import Target
from tfm.tasks.language_model.sampler import SamplingConfig, continuations
from tfm.tasks.masked_lm.loss import language_scores, language_sums, language_weights
from tfm.tasks.pretraining.model import Pretrained
from tfm.training.evaluation import Evaluator

ELMO_LENGTH = 512  # words in a window; an LSTM has no limit of its own
EVALUATION_TOKENS = 2048


class LanguageModel(Pretrained):
    @staticmethod
    @abstractmethod
    def _rows(corpus: Corpus, tokenizer: Any, length: int, most: int | None = None) -> StreamRows: ...

    def _evaluate_text(self, paragraphs: Paragraphs) -> dict[str, Any]:
        with scratch_folder() as cache:
            corpus = Corpus(survey(paragraphs), self.tokenizer, cache)
            corpus.report("evaluation", tolerated=0.4)
            rows = self._rows(corpus, self.tokenizer, self._length)
            evaluator = Evaluator(partial(language_sums, self._fast), partial(language_weights, self.module))
            scores = language_scores(evaluator.means(self.params, rows, max(1, EVALUATION_TOKENS // self._length)))
            return scores | {"tokens": rows.tokens, "examples": rows.units}


class Generator(LanguageModel):
    """A GPT. Made by `tfm.load` and `tfm.pretrain`."""

    _noun = "a GPT"
    _task = "gpt"

    @staticmethod
    def _rows(corpus: Corpus, tokenizer: BytePairs, length: int, most: int | None = None) -> StreamRows:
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
        given = {"top_k": top_k, "top_p": top_p, "max_tokens": max_tokens, "seed": seed, "batch_size": batch_size}
        return self._generate_from(0, as_lines(prompts), SamplingConfig(temperature=temperature).updated(given))

    def score(self, lines: Iterable[str], *, batch_size: int = 32) -> list[Score]:
        """For each line, its number of `tokens`, and their `log_probability` as the start of a document."""
        windows = partial(causal_windows, start_id=self.tokenizer.end_id, length=self._length)
        function = partial(causal_log_probabilities.start, self._fast)
        return self._score_lines(lines, self._length - 1, windows, function, batch_size)

    def export(self, out: PathLike, *, format: Literal["huggingface"] = "huggingface") -> None:
        """Writes a folder that transformers' `AutoModelForCausalLM` and `AutoTokenizer` load."""
        self._require_format(format, "huggingface")
        model = Published(self._task, self.module.config, self.params, self.tokenizer, self._length)
        write_published(as_path(out), model, self._overrides)

    def _generate_from(self, first: int, prompts: list[str], config: SamplingConfig) -> list[str]:
        encoded = self._encode(prompts, "only the end of each is read")
        module = for_inference(self.module, Target.here())  # a step has too few queries for fused attention
        found = continuations(module, self.params, self.tokenizer, self._length, encoded, first, config)
        return [self.tokenizer.decode(ids) for ids in found]

    def _for_finetuning(self) -> Self:
        """With the start, delimiter and extract tokens, whose embeddings are drawn like those of the others."""
        tokenizer, params = self.tokenizer.with_task_tokens(), jax.device_get(self.params)["params"]
        table, added = params["embedding"]["table"][: len(self.tokenizer)], len(tokenizer) - len(self.tokenizer)
        fresh = np.random.default_rng(0).normal(table.mean(axis=0), table.std(axis=0), (added, table.shape[1]))
        params["embedding"]["table"] = np.concatenate([table, fresh], dtype=np.float32)
        module = self.module.clone(config=self.module.config.updated({"vocab_size": len(tokenizer)}))
        return type(self)(module, {"params": params}, tokenizer, self._length, self.folder, self._preset)


class Bidirectional(LanguageModel):
    """An ELMo."""

    _noun = "an ELMo"
    _task = "elmo"

    @staticmethod
    def _rows(corpus: Corpus, tokenizer: CharacterEncoder, length: int, most: int | None = None) -> StreamRows:
        return StreamRows(corpus, "sentences", (tokenizer.start, tokenizer.end), length, most)

"""A sentence embedder's modules: its prompt, its pooling, any Dense layers, and perhaps a scaling to length 1."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokenizers.normalizers import Lowercase

from tfm.errors import UserError
from tfm.inference.lines import Lines
from tfm.inference.network import HeadShape
from tfm.inference.pooling import Pooler
from tfm.inference.vectors import VectorConfig
from tfm.metrics.retrieval import SIMILARITIES, Vectors


@dataclass(frozen=True)
class Modules:
    """What the `metadata` of a sentence-transformers folder, or of a run, says of them."""

    metadata: Mapping[str, Any]
    tokenizer: Any

    @property
    def head_shape(self) -> HeadShape:
        if refusal := self.metadata.get("refusal"):
            raise UserError(f"{refusal}; --pooling cls or --pooling mean embeds without its modules")
        return HeadShape("vector", layers=tuple(map(tuple, self.metadata["layers"])), pooling=self.metadata["pooling"])

    @property
    def similarity(self) -> str:
        """As in sentence-transformers, a name that is not known stands for the cosine."""
        name = self.metadata.get("similarity")
        return name if name in SIMILARITIES else "cosine"

    @property
    def search_prompts(self) -> tuple[str, str]:
        """Of a query, and of the texts that it is compared with."""
        query, document = self.metadata.get("search_prompts") or [self.prompt()] * 2
        return query, document

    def prompt(self, name: str | None = None) -> str:
        """The model's prompt of that name, or else its default one."""
        prompts = self.metadata["prompts"]
        if name is not None and name not in prompts:
            remedy = f"one of {', '.join(prompts)}" if prompts else "the text itself with --prompt"
            raise UserError(f"this model has no prompt named {name!r}; give {remedy}")
        return prompts.get(self.metadata["default_prompt"] if name is None else name) or ""

    def skipped(self, prompt: str) -> int:
        """How many tokens at a text's start the pooling leaves out: none, or [CLS] and those of the prompt."""
        if not prompt or self.metadata.get("include_prompt", True):
            return 0
        return 1 + len(self.tokenizer.encode(self.cased(prompt)))

    def cased(self, text: str) -> str:
        """In lower case if the model says so. As in a tokenizer, the name of a special token stays as it is."""
        if not self.metadata["lowercase"]:
            return text
        parts = self._special_names.split(text)
        parts[::2] = map(Lowercase().normalize_str, parts[::2])
        return "".join(parts)

    @cached_property
    def _special_names(self) -> re.Pattern[str]:
        names = self.tokenizer.pieces(self.tokenizer.special_ids)
        return re.compile(f"({'|'.join(map(re.escape, names))})")


@dataclass(frozen=True)
class SentencePooler(Pooler):
    modules: Modules
    length: int  # at which a line is cut

    @property
    def similarity(self) -> str:
        return self.modules.similarity

    @property
    def search_prompts(self) -> tuple[str, str]:
        return self.modules.search_prompts

    def __call__(self, lines: Lines[str], layers: tuple[int, ...], config: VectorConfig) -> Vectors:
        modules = self.modules
        prompt = modules.prompt(config.prompt_name) if config.prompt is None else config.prompt
        config = replace(config, prompt=modules.cased(prompt), prompt_name=None, long=config.long or "cut")
        lines = lines.replaced(map(modules.cased, lines))
        if config.pooling:
            return config.finished(self.pooled(lines, layers, config, self.length))

        head = modules.head_shape
        if head.layers and layers not in ((-1,), (self.network.config.layers,)):
            raise UserError("this model's Dense layer reads only the last layer; give --pooling to embed without it")
        normalize = modules.metadata["normalize"] if config.normalize is None else config.normalize
        config = replace(config, pooling=modules.metadata["pooling"], normalize=normalize)
        pooled = self.pooled(lines, layers, config, self.length, modules.skipped(prompt))
        return config.finished(self.network.projected(head, pooled))

"""A translator as a folder for CTranslate2, or for transformers."""

from dataclasses import replace
from typing import Any

from tfm.data.tokenizers.kinds import ForTranslators
from tfm.data.tokenizers.sentence_piece import SentencePiece
from tfm.errors import UserError
from tfm.inference.card import Use, write_card
from tfm.inference.exports import Manifest, Quantization, require_quantization
from tfm.inference.model import require_format
from tfm.interop import ctranslate2
from tfm.interop.huggingface.folders import Published, write_published
from tfm.runs.own_parts import overrides_of
from tfm.runtime.console import say
from tfm.runtime.paths import Path, PathLike, as_path

USE = Use("a translator", "translation", "tfm translate . --input lines.txt")


def export_translator(translator: Any, out: PathLike, format: str, quantize: Quantization | None) -> None:
    require_quantization(format, quantize)
    spec, tokenizer, overrides = translator.spec(), translator.tokenizer, overrides_of(translator.module)
    config, prefix = spec.model, spec.limits.prefix
    facts = {name: value for name, value in {"languages": spec.limits.languages, "prefix": prefix}.items() if value}

    def finish(folder: Path) -> None:
        write_card(folder, translator, USE, format, quantize, facts)
        if format == "ctranslate2":
            Manifest.of(format, quantize, replace(spec, tokenizer=ForTranslators.load(folder).digest)).write(folder)

    if format == "huggingface" and not isinstance(tokenizer, SentencePiece):
        model = Published(spec.task, config, translator.params, tokenizer, config.max_length, None, prefix)
        write_published(as_path(out), model, overrides, finish)
    else:
        require_format(translator, format, "ctranslate2")
        if obstacles := ctranslate2.obstacles(config, overrides):
            raise UserError(f"CTranslate2 cannot express a model with {' and '.join(obstacles)}")
        shortlist = translator.network.shortlist
        ctranslate2.write(as_path(out), config, translator.params, tokenizer, shortlist, quantize, finish)
    if prefix:
        say(f"other libraries do not add the prefix: there, start each source with {prefix.strip() + ' '!r}")

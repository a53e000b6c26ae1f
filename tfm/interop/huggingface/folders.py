"""Hugging Face's layout of a model, whatever its family: read and written with no PyTorch."""

from collections.abc import Mapping
from typing import Any

from tfm.data.readers.text import read_json
from tfm.data.tokenizers import tokenizer_config
from tfm.errors import UserError
from tfm.interop.huggingface import vocabularies
from tfm.interop.huggingface.families import LAYOUTS
from tfm.interop.huggingface.layout import CONFIG, Fields, Layout, Published, unsupported, write_json
from tfm.interop.huggingface.mean_head import reads_mean, with_pooling_block, without_pooling_block
from tfm.interop.huggingface.weights import Tensors, write_weights
from tfm.interop.limits import own_parts
from tfm.layers.config import TransformerConfig
from tfm.runtime.console import say
from tfm.runtime.paths import Finish, Path, new_folder

# These find a text's words with a program of their own, of which their files say nothing.
SEGMENTING = ("BertJapanese", "RoFormer", "RoCBert", "Bertweet", "Phobert", "Bartpho", "Flaubert", "Cpm")


def require_supported(folder: Path) -> tuple[Layout, Any]:
    """A model's family and config, from its `config.json` alone: so it can be refused before its weights are here."""
    saved = read_json(folder / CONFIG)
    model_type = saved.get("model_type", "bert")
    if not (layout := LAYOUTS.get(str(model_type))):
        raise UserError(f"{folder / CONFIG} describes a {model_type} model; tfm reads {', '.join(LAYOUTS)}")
    return layout, layout.read_config(saved, folder / CONFIG)


def read_published(folder: Path) -> Published:
    layout, config = require_supported(folder)
    saved = read_json(folder / CONFIG)
    tokenizer_class, length = _read_tokenizer_options(folder, layout, saved, config.max_length)
    tensors = Tensors(folder, layout.spelling)
    layout.require_blocks(config, tensors)
    config = layout.fitted(config, saved, tensors)
    layout.require_tied(config, tensors)
    # Before the tokenizer, which may be large too: a table is in memory twice while it is read.
    params = layout.read_params(saved, tensors, layout.shapes(config, tensors), layout.names(config))
    body = Published(layout.task, config, {"params": params}, None, length)
    model = layout.completed(body, folder, tokenizer_class, tensors)
    vocabularies.require_whole(folder, len(model.tokenizer), config.vocab_size)
    return without_pooling_block(model) if reads_mean(model.head) else model


def _read_tokenizer_options(folder: Path, layout: Layout, saved: Fields, positions: int) -> tuple[str, int]:
    """Its class, and the most tokens that the model takes: one that was trained on fewer than its positions says so."""
    file = folder / tokenizer_config.FILES[0]
    options = read_json(file) if file.exists() else {}
    name = str(options.get("tokenizer_class") or saved.get("tokenizer_class") or layout.tokenizer_class)
    if "auto_map" in options or name.partition("Tokenizer")[0] in SEGMENTING:
        raise unsupported(folder, "tokenizer_class", name)
    length = options.get("model_max_length")
    return name, length if isinstance(length, int) and 4 <= length < positions else positions


def layout_for(config: TransformerConfig) -> Layout:
    """The nearest, which may still have obstacles."""
    candidates = [layout for layout in LAYOUTS.values() if isinstance(config, layout.config)]
    return min(candidates, key=lambda layout: len(layout.obstacles(config)))


def obstacles(config: TransformerConfig, overrides: Mapping[str, Any]) -> list[str]:
    """The options of a model that no stock class of transformers can express."""
    return layout_for(config).obstacles(config) + own_parts(overrides)


def write_published(out: Path, model: Published, overrides: Mapping[str, Any], finish: Finish) -> None:
    if found := obstacles(model.config, overrides):
        raise UserError(f"transformers has no class for a model with {' and '.join(found)}")
    if reads_mean(model.head):
        say("the export has one more block, which takes the mean; to train it further, fine-tune with --pooling cls")
        if model.config.positions == "relative":
            say("that block needs float32 or bfloat16, and gives NaN in float16")
        model = with_pooling_block(model)
    layout = layout_for(model.config)
    params = layout.kept_params(model)
    fields = layout.their_fields(model.config, model.tokenizer.pad_id) | layout.more_fields(model, params)
    tensors = layout.write_params(params, layout.names(model.config), fields)
    tensors |= layout.more_tensors(model, tensors)
    with new_folder(out, last=CONFIG) as folder:
        write_json(folder / CONFIG, fields)
        write_weights(folder, tensors)
        model.tokenizer.save(folder, **layout.tokenizer_options(model))
        layout.write_more_files(folder, model)
        finish(folder)

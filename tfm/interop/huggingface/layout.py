"""How transformers stores one family of models: a table of config fields, and a table of tensor names.

A family subclasses `EncoderLayout`, `TranslatorLayout` or `Layout` itself, and overrides what it does otherwise.
"""

import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tfm.errors import UserError
from tfm.interop.huggingface.heads import PublishedHead
from tfm.interop.huggingface.weights import Tensors
from tfm.interop.limits import differences
from tfm.layers.config import TransformerConfig
from tfm.runtime.devices import Params
from tfm.runtime.paths import Path

Fields = dict[str, Any]  # of a config
Names = Mapping[str, str]
CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
TABLE = "embedding/table"
LARGEST_SIZE = 2**24  # of any dimension or distance; far larger ones overflow as a model is traced
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_new",
    "gelu_pytorch_tanh": "gelu_new",
    "relu": "relu",
    "swish": "silu",
    "silu": "silu",
}


class Unsupported(Exception):
    """The name of a field in their config, whose value we would compute wrongly."""


class Published(NamedTuple):
    task: str
    config: Any
    params: Params
    tokenizer: Any
    length: int  # the most tokens that it takes
    head: PublishedHead | None = None
    prefix: str | None = ""  # of a translator's sources; None if it needs one and does not say which


class Layout:
    model_type: ClassVar[str]
    task: ClassVar[str]  # that trains such a model, as `catalogue.py` has it
    config: ClassVar[type[TransformerConfig]]
    architecture: ClassVar[str]  # their class, unless the heads decide it
    tokenizer_class: ClassVar[str]  # if its folder names none

    fields: ClassVar[Names]  # their name for each of ours
    defaults: ClassVar[Fields] = {}  # of theirs that may be left out
    only: ClassVar[Fields] = {}  # theirs of which we compute one value only
    most: ClassVar[Fields] = {}  # limits on sizes of theirs that no tensor's shape shows
    fixed: ClassVar[Fields] = {}  # ours that are the same in the whole family
    activations: ClassVar[Names] = ACTIVATIONS  # our name for each of theirs

    body: ClassVar[str] = ""  # the prefix that a model without a head leaves off its tensors
    tied: ClassVar[tuple[str, ...]] = ()  # other names of the embedding table, which is saved under any of them
    preferred: ClassVar[Names] = {}  # a tensor's second name, which transformers goes by if a file has both
    outputs_first: ClassVar[bool] = True  # as PyTorch keeps a linear layer's matrix

    def names(self, config: Any) -> Names:
        """Their name for each of our modules or parameters, with `{n}` for a block's number.

        Modules with the same name lie side by side in one tensor, in this order.
        """
        raise NotImplementedError

    def shapes(self, config: Any, tensors: Tensors) -> Params:
        """Of the parameters to read."""
        raise NotImplementedError

    def completed(self, model: Published, folder: Path, tokenizer_class: str, tensors: Tensors) -> Published:
        """The model with its tokenizer, and whatever else its folder holds beside the body's weights."""
        raise NotImplementedError

    def fitted(self, config: Any, saved: Fields, tensors: Tensors) -> Any:
        """The config, with what only the tensors show."""
        return config

    def our_fields(self, saved: Fields) -> Fields:
        """From their config, with its defaults filled in."""
        ours = {name: saved[theirs] for name, theirs in self.fields.items()}
        if ours["activation"] not in self.activations:
            raise Unsupported(self.fields["activation"])
        return self.fixed | ours | {"activation": self.activations[ours["activation"]]}

    def their_fields(self, config: Any, pad_id: int) -> Fields:
        """The nearest that they have to this config. `obstacles` says what is lost."""
        theirs = {theirs: getattr(config, name) for name, theirs in self.fields.items()}
        matching = (name for name, ours in self.activations.items() if ours == config.activation)
        activation = next(matching, next(iter(self.activations)))
        return theirs | {self.fields["activation"]: activation, "model_type": self.model_type, "pad_token_id": pad_id}

    def our_tensor(self, path: str, tensor: np.ndarray, fields: Fields) -> np.ndarray:
        return tensor.T if path.endswith("kernel") and self.outputs_first else tensor

    def their_tensor(self, path: str, x: np.ndarray, fields: Fields) -> np.ndarray:
        return x.T if path.endswith("kernel") and self.outputs_first else x

    def kept_params(self, model: Published) -> Params:
        """Those that an export holds under `names`."""
        return model.params["params"]

    def more_fields(self, model: Published, params: Params) -> Fields:
        """Of an export's config, which follow from the tokenizer, the head or the kept `params`."""
        return {"architectures": [self.architecture]}

    def more_tensors(self, model: Published, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What they store beside the `tensors` of the kept parameters."""
        return {}

    def tokenizer_options(self, model: Published) -> Fields:
        return {"model_max_length": model.length}

    def write_more_files(self, folder: Path, model: Published) -> None:
        """Beside the config, the weights and the tokenizer."""

    def with_defaults(self, saved: Fields) -> Fields:
        return self.defaults | {name: value for name, value in saved.items() if value is not None}

    def read_config(self, saved: Fields, where: object) -> Any:
        saved = self.with_defaults(saved)
        try:
            require_only(saved, self.only | {"quantization_config": None})
            require_at_most(saved, dict.fromkeys(self.fields.values(), LARGEST_SIZE) | self.most)
            return self.config(**self.our_fields(saved))
        except Unsupported as error:
            raise unsupported(where, str(error), saved.get(str(error))) from None
        except KeyError as error:
            raise UserError(
                f"{where} has no {error.args[0]}, so it is not the config of a run or of a model that tfm reads"
            ) from None
        except (UserError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise UserError(f"{where} cannot be used: {error}") from None

    def obstacles(self, config: TransformerConfig) -> list[str]:
        """What an export would lose: the options that do not come back the same."""
        back = dataclasses.asdict(self.config()) | self.our_fields(self.defaults | self.their_fields(config, 0))
        return differences(config, back)

    def spelling(self, name: str) -> str:
        """One for each tensor: with or without the body's prefix, and with TensorFlow's names for a norm or not."""
        return name.removeprefix(self.body).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    def read_params(self, saved: Fields, tensors: Tensors, shapes: Params, names: Names) -> Params:
        """Each goes to the device as it is read, so that the model is never in memory twice."""
        params = {}
        for path, like in flatten_dict(shapes, sep="/").items():
            name, part, parts = tensor_name(names, path)
            tensor = tensors.take(*self._saved_as(path, name, tensors))
            x = self.our_tensor(path, tensor, saved)
            if x.shape != (*like.shape[:-1], parts * like.shape[-1]):
                raise misshapen(tensors, name, tensor.shape)
            params[path] = jax.device_put(np.split(x, parts, axis=-1)[part]).block_until_ready()
        return unflatten_dict(params, sep="/")

    def _saved_as(self, path: str, name: str, tensors: Tensors) -> list[str]:
        """The names to try for one of our parameters, in order."""
        if name in self.preferred and self.spelling(self.preferred[name]) in tensors:
            name = self.preferred[name]
        return [self.spelling(each) for each in (name, *(self.tied if path == TABLE else ()))]

    def require_blocks(self, config: Any, tensors: Tensors) -> None:
        """Checks the depth and the width on one norm of each block, before a model of that size is built."""
        depths = {"encoder": config.layers, "decoder": getattr(config, "decoder_depth", config.layers)}
        for stack, depth in depths.items():
            if not (norm := self.names(config).get(f"{stack}/layer_{{n}}/norm_feed_forward")):
                continue
            for n in range(depth):
                name = f"{norm.format(n=n)}.weight"
                if self.spelling(name) not in tensors:
                    raise UserError(f"{tensors.file} lacks the tensor {name}, and its config.json has {depth} layers")
                if (shape := tensors[self.spelling(name)].shape) != (config.width,):
                    raise misshapen(tensors, name, shape)
            if self.spelling(f"{norm.format(n=depth)}.weight") in tensors:
                raise UserError(f"{tensors.file} has more layers than the {depth} in its config.json")

    def require_tied(self, config: Any, tensors: Tensors) -> None:
        """Whatever a config says, transformers keeps two tables apart if their values differ."""
        names = self.names(config)
        apart = () if getattr(config, "tied_output", True) else (names["output/table"],)
        copies = [name for name in (names[TABLE], *self.tied) if self.spelling(name) in tensors and name not in apart]
        for name in copies[1:]:
            if not np.array_equal(tensors[self.spelling(name)], tensors[self.spelling(copies[0])], equal_nan=True):
                raise UserError(
                    f"{name} in {tensors.file} is not tied to {copies[0]}, which tfm does not support; "
                    "to use the latter for both, remove the former from a copy of the folder"
                )

    def write_params(self, params: Params, names: Names, fields: Fields) -> dict[str, np.ndarray]:
        parts: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        paths = {}
        for path, x in flatten_dict(jax.device_get(params), sep="/").items():
            name, part, _ = tensor_name(names, path)
            parts[name][part], paths[name] = x, path
        joined = {name: np.concatenate([some[n] for n in sorted(some)], axis=-1) for name, some in parts.items()}
        return {name: np.ascontiguousarray(self.their_tensor(paths[name], x, fields)) for name, x in joined.items()}


def write_json(file: Path, content: Any) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n")


def in_blocks(stack: str, prefix: str, names: Names) -> dict[str, str]:
    return {f"{stack}/layer_{{n}}/{ours}": f"{prefix}.{{n}}.{theirs}" for ours, theirs in names.items()}


def tensor_name(names: Names, path: str) -> tuple[str, int, int]:
    """The tensor that holds a parameter of ours, which part of it that is, and how many parts it has."""
    if path in names:
        return names[path], 0, 1
    module, _, leaf = path.rpartition("/")
    number = re.search(r"(?<=layer_)\d+", module)
    module = re.sub(r"(?<=layer_)\d+", "{n}", module)
    sharing = [ours for ours, theirs in names.items() if theirs == names[module]]
    name = names[module].format(n=number and number[0])
    return f"{name}.{'bias' if leaf == 'bias' else 'weight'}", sharing.index(module), len(sharing)


def require_only(saved: Fields, only: Fields) -> None:
    for name, value in only.items():
        if saved.get(name) not in (None, value):
            raise Unsupported(name)


def require_at_most(saved: Fields, most: Fields) -> None:
    for name, limit in most.items():
        if isinstance(saved.get(name), int) and saved[name] > limit:
            raise Unsupported(name)


def misshapen(tensors: Tensors, name: str, shape: tuple[int, ...]) -> UserError:
    return UserError(f"the tensor {name} in {tensors.file} has the shape {shape}, against its config")


def unsupported(where: object, name: str, value: Any) -> UserError:
    return UserError(f"{where} has {name} = {value!s:.80}, which tfm does not support")

"""The sizes and choices that every Transformer here shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from tfm.config import Config, option
from tfm.errors import UserError

# The function in each kind of gate (Shazeer 2020).
GATES = {"geglu": "gelu", "swiglu": "silu"}


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(Config):
    vocab_size: int = option(8000, "Pieces in the vocabulary.", least=1)
    width: int = option(128, "Size of a token's state (d_model).", least=2)
    layers: int = option(3, "Blocks in the encoder.", least=1)
    heads: int = option(4, "Attention heads.", least=1)
    ffn_width: int = option(512, "Inner size of the feed-forward network (d_ff).", least=1)
    max_length: int = option(128, "The most tokens in one sequence.", least=4, most=8192)
    positions: Literal["sinusoidal", "learned", "rope", "alibi"] = option("sinusoidal", "How order is encoded.")
    norm: Literal["pre", "post"] = option("pre", "LayerNorm before each sublayer, or after each residual sum.")
    norm_kind: Literal["layer", "rms"] = option("layer", "LayerNorm, or RMSNorm, which has no mean and no bias.")
    norm_epsilon: float = option(1e-5, "Added to the variance in LayerNorm.", above=0)
    activation: Literal["relu", "gelu", "gelu_new", "geglu", "swiglu"] = option(
        "relu", "Of the feed-forward network. gelu_new is by tanh, and the last two are gated."
    )
    biases: bool = option(True, "In the blocks' linear layers, and in the norms.")
    dropout: float = option(0.1, "On embeddings and on each sublayer's output.", least=0, below=1)
    init_deviation: float | None = option(None, "Of the first weights; by each one's size if not set.", above=0)

    _presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @classmethod
    def preset(cls, name: str) -> Self:
        """The model of the command's `--preset`, such as "tiny" or "base"."""
        if name not in cls._presets:
            raise UserError(f"the preset must be one of {', '.join(cls._presets)}, not {name!r}")
        return cls(**cls._presets[name])

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise UserError(f"--width {self.width} must be a multiple of --heads {self.heads}")
        if self.positions == "rope" and self.head_width % 2:
            raise UserError(f"--positions rope needs an even --width / --heads, not {self.head_width}")
        if self.positions == "sinusoidal" and self.width % 2:
            raise UserError(f"--positions sinusoidal needs an even --width, not {self.width}")

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def gated(self) -> bool:
        return self.activation in GATES

    @property
    def nonlinearity(self) -> str:
        """The activation, or the function in its gate."""
        return GATES.get(self.activation, self.activation)

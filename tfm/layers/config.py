"""The sizes and choices that every Transformer here shares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from tfm.config import Config, internal, option
from tfm.errors import UserError

# The function in each kind of gate (Shazeer 2020).
GATES = {"geglu": "gelu", "geglu_new": "gelu_new", "swiglu": "silu"}


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(Config):
    vocab_size: int = option(8000, "Pieces in the vocabulary.", least=1)
    width: int = option(128, "Size of a token's state (d_model).", least=2)
    layers: int = option(3, "Blocks in the encoder.", least=1)
    heads: int = option(4, "Attention heads.", least=1)
    ffn_width: int = option(512, "Inner size of the feed-forward network (d_ff).", least=1)
    max_length: int = option(128, "The most tokens in one sequence.", least=4, most=8192)
    positions: Literal["sinusoidal", "learned", "rope", "alibi", "relative", "disentangled"] = option(
        "sinusoidal", "How order is encoded. relative is T5's learned bias, and disentangled is DeBERTa's attention."
    )
    local_window: int | None = option(
        None, "In two blocks of every three, a token sees only those this near to it.", least=1
    )
    norm: Literal["pre", "post"] = option("pre", "LayerNorm before each sublayer, or after each residual sum.")
    norm_kind: Literal["layer", "rms"] = option("layer", "LayerNorm, or RMSNorm, which has no mean and no bias.")
    norm_epsilon: float = option(1e-5, "Added to the variance in LayerNorm.", above=0)
    activation: Literal["relu", "gelu", "gelu_new", "silu", "geglu", "geglu_new", "swiglu"] = option(
        "relu", "Of the feed-forward network. Those that end in _new are by tanh, and the last three are gated."
    )
    biases: bool = option(True, "In the blocks' linear layers, and in the norms.")
    dropout: float = option(0.1, "On embeddings and on each sublayer's output.", least=0, below=1)
    init_deviation: float | None = option(None, "Of the first weights; by each one's size if not set.", above=0)

    head_size: int | None = internal(None, least=1)  # d_k, if it is not width / heads
    scale_scores: bool = internal(True)  # whether they are divided by √d_k
    first_norm: bool = internal(True)  # whether pre-norm also normalises a stack's input
    interleaved: bool = internal(True)  # sinusoids and RoPE pair neighbouring features, or else the two halves
    fairseq_sinusoids: bool = internal(False)  # whose positions count from 2, and whose slowest wave is 1 / 10,000
    rope_base: float = internal(10_000.0, above=1)
    local_rope_base: float = internal(10_000.0, above=1)  # in the blocks that have the `local_window`
    global_every: int = internal(3, least=1)  # the first block, and each this many later, has no window
    learned_positions_too: bool = internal(False)  # beside a relative bias, as in MPNet
    buckets: int = internal(32, least=4)  # of distances, which have a relative bias or a vector each
    bucket_distance: int = internal(128, least=1)  # from which all distances share the last bucket

    _presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @classmethod
    def preset(cls, name: str) -> Self:
        """The model of the command's `--preset`, such as "tiny" or "base"."""
        if name not in cls._presets:
            raise UserError(f"the preset must be one of {', '.join(cls._presets)}, not {name!r}")
        return cls(**cls._presets[name])

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads and not self.head_size:
            raise UserError(f"--width {self.width} must be a multiple of --heads {self.heads}")
        if self.positions == "rope" and self.head_width % 2:
            raise UserError(f"--positions rope needs an even --width / --heads, not {self.head_width}")
        if self.positions == "sinusoidal" and self.width % 2:
            raise UserError(f"--positions sinusoidal needs an even --width, not {self.width}")

    def of_block(self, number: int) -> Self:
        """As one block of a stack has it. Only a local block has the window, and only the first may lack a norm."""
        is_local = self.local_window is not None and number % self.global_every > 0
        changes: dict[str, Any] = {"rope_base": self.local_rope_base} if is_local else {"local_window": None}
        return replace(self, first_norm=self.first_norm or number > 0, **changes)

    @property
    def head_width(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def biases_scores(self) -> bool:
        return self.positions in ("alibi", "relative", "disentangled")

    @property
    def learns_positions(self) -> bool:
        return self.positions == "learned" or self.learned_positions_too

    @property
    def gated(self) -> bool:
        return self.activation in GATES

    @property
    def nonlinearity(self) -> str:
        """The activation, or the function in its gate."""
        return GATES.get(self.activation, self.activation)

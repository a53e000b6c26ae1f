"""Text as features for scikit-learn. `Embedder` is public, and needs the `sklearn` extra."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tfm.errors import UserError
from tfm.runtime.extras import require

require("sklearn", "sklearn", "tfm.sklearn")

from sklearn.base import BaseEstimator, TransformerMixin  # noqa: E402

from tfm.inference.vectors import Long, Pooling, VectorConfig  # noqa: E402
from tfm.loading import load_pretrained  # noqa: E402
from tfm.runtime.paths import PathLike  # noqa: E402
from tfm.tasks.pretraining.model import Pretrained  # noqa: E402

__all__ = ["Embedder"]


class Embedder(TransformerMixin, BaseEstimator):
    """Turns each text into `embed`'s vector. `model` is what `tfm.load` takes, or what it gives."""

    def __init__(
        self,
        model: PathLike | Pretrained,
        *,
        layers: Sequence[int] | int = (-1,),
        pooling: Pooling | None = None,
        batch_size: int = 32,
        normalize: bool | None = None,
        long: Long | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> None:
        self.model, self.layers, self.pooling, self.batch_size = model, layers, pooling, batch_size
        self.normalize, self.long, self.dimensions = normalize, long, dimensions
        self.prompt, self.prompt_name = prompt, prompt_name

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Opens the model, and learns nothing. A pickle of the fitted transformer holds the weights."""
        self.encoder_: Pretrained = load_pretrained(self.model)
        return self

    def transform(self, X: Any) -> np.ndarray:
        if not hasattr(self, "encoder_"):
            self.fit()
        texts = np.asarray(X if hasattr(X, "__len__") else list(X), object)
        texts = texts[:, 0] if texts.shape[1:] == (1,) else texts
        if texts.ndim != 1:
            raise UserError("Embedder takes one column of texts; give each column its own, in a ColumnTransformer")
        layers = np.atleast_1d(self.layers).tolist()
        options = {name: getattr(self, name) for name in VectorConfig.names()}
        return self.encoder_.embed(texts.tolist(), layers=layers, **options)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"embedder{n}" for n in range(self.transform([]).shape[1])], object)

    def set_params(self, **params: Any) -> Self:
        if "model" in params and hasattr(self, "encoder_"):
            del self.encoder_
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.string, tags.input_tags.two_d_array = False, True, False
        return tags

"""Linear models of fixed features, in NumPy: for classes, for several labels and for numbers alike."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

Features = Float[np.ndarray, "examples features"]
Outputs = Float[np.ndarray, "examples outputs"]
SEARCH = {"maxiter": 200, "ftol": 1e-4, "maxcor": 5}
CONFIDENCE = 4  # about how much less the loss curves at its lowest than at the start
MOST_SHARPENING = 30  # a temperature is within this factor of 1
BIAS_PENALTY = 1e-3  # of that of the weights. It keeps the bias of a label that no example has finite


class Link(NamedTuple):
    """Each loss is `log_partition - targets * logits`, less a constant; so its gradient is `mean - targets`."""

    partition_and_mean: Callable[[Outputs], tuple[Outputs, Outputs]]
    rivals: Callable[
        [Outputs, Outputs], Outputs
    ]  # from the logits and the targets, the likeliest targets that are wrong


def _softmax(logits: Outputs) -> tuple[Outputs, Outputs]:
    """An example's classes share its log-partition."""
    highest = logits.max(axis=1, keepdims=True)
    odds = np.exp(logits - highest)
    totals = odds.sum(axis=1, keepdims=True)
    return (highest + np.log(totals)) / logits.shape[1], odds / totals


def _likeliest_other(logits: Outputs, values: Outputs) -> Outputs:
    return np.where(values, -np.inf, logits).argmax(axis=1, keepdims=True) == np.arange(logits.shape[1])


SOFTMAX = Link(_softmax, _likeliest_other)
SIGMOID = Link(lambda logits: (np.logaddexp(0, logits), expit(logits)), lambda _, values: 1 - values)
IDENTITY = Link(lambda logits: (logits**2 / 2, logits), lambda _, values: values)


class Targets(NamedTuple):
    """The labels of some examples, as a model's outputs should be on average."""

    link: Link
    values: Outputs
    weights: Outputs  # of each term of the loss. Under a softmax, an example has one

    def of(self, examples: np.ndarray) -> "Targets":
        return Targets(self.link, self.values[examples], self.weights[examples])

    def loss(self, logits: Outputs) -> float:
        """The mean over the examples of the cross-entropy, or of half the squared error."""
        return self.loss_and_gradient(logits)[0]

    def loss_and_gradient(self, logits: Outputs) -> tuple[float, Outputs]:
        log_partition, mean = self.link.partition_and_mean(logits)
        terms = log_partition - self.values * logits
        if self.link is IDENTITY:
            terms += self.values**2 / 2
        shares = self.weights / len(logits)
        return float(np.sum(shares * terms, dtype=np.float64)), shares * (mean - self.values)

    def temperature(self, logits: Outputs) -> float:
        """What to divide logits of unseen examples by, so that their probabilities hold (Guo et al. 2017).

        As in Platt's scaling, the labels are doubted a little, so that a few right answers do not mean certainty.
        """
        from scipy.optimize import minimize_scalar  # slow to import

        doubt = 1 / (2 + (self.values.size if self.link is SIGMOID else len(logits)))
        targets = self._replace(values=(1 - doubt) * self.values + doubt * self.link.rivals(logits, self.values))
        bounds = -np.log(MOST_SHARPENING), np.log(MOST_SHARPENING)
        return float(np.exp(minimize_scalar(lambda x: targets.loss(logits / np.exp(x)), bounds=bounds).x))


class LinearModel(NamedTuple):
    kernel: Float[np.ndarray, "features outputs"]
    bias: Float[np.ndarray, " outputs"]

    def __call__(self, x: Features) -> Outputs:
        return x @ self.kernel + self.bias

    def at(self, temperature: float) -> "LinearModel":
        return LinearModel(self.kernel / temperature, self.bias / temperature)


class Regressor:
    """Fits features to their targets, at any penalty.

    The features are centred, and scaled to a mean length of 1. If `whitened`, a direction first counts for less the
    more that examples with the same label differ along it.
    """

    def __init__(self, x: Features, targets: Targets, whitened: bool) -> None:
        self._targets, self._centre = targets, x.mean(axis=0)
        x = x - self._centre
        basis = _whitening(x, targets.values) if whitened else np.eye(x.shape[1], dtype=np.float32)
        x = x @ basis
        length = np.linalg.norm(x, axis=1).mean() or 1
        spreads, axes = np.linalg.eigh(x.T @ x / length**2)
        self._basis = basis @ axes / length
        self._inputs = np.hstack([x @ axes / length, np.ones((len(x), 1), np.float32)])
        self._spreads = np.r_[np.maximum(spreads, 0), len(x)]

    def fitted(self, penalty: float) -> LinearModel:
        """Minimises the summed loss, plus `penalty` times half the squared weights."""
        from scipy.optimize import minimize  # slow to import

        inputs, outputs = self._inputs, self._targets.values.shape[1]
        penalties = np.r_[np.full(len(self._centre), penalty), BIAS_PENALTY * penalty][:, None] / len(inputs)
        # In these units the loss curves about as much along each axis, so the search needs few steps.
        units = (penalties + self._spreads[:, None] / len(inputs) / outputs / CONFIDENCE) ** -0.5

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = units * flat.reshape(-1, outputs)
            loss, errors = self._targets.loss_and_gradient(inputs @ weights.astype(np.float32))
            gradient = inputs.T @ errors + penalties * weights
            return loss + np.sum(penalties * weights**2) / 2, np.ravel(units * gradient)

        found = minimize(objective, np.zeros(len(units) * outputs), jac=True, method="L-BFGS-B", options=SEARCH).x
        weights = units * found.reshape(-1, outputs)
        kernel = self._basis @ weights[:-1]
        return LinearModel(kernel.astype(np.float32), (weights[-1] - self._centre @ kernel).astype(np.float32))


def _whitening(x: Features, values: Outputs) -> Float[np.ndarray, "features features"]:
    """Of what the labels leave unexplained. Its covariance is shrunk halfway to a sphere's, since examples are few."""
    labels = values - values.mean(axis=0)
    residuals = x - labels @ np.linalg.lstsq(labels, x, rcond=1e-4)[0]
    variances, directions = np.linalg.eigh(residuals.T @ residuals)
    return directions / np.sqrt(np.maximum(variances, 0) + variances.mean() + 1e-6 * np.square(x).mean() + 1e-12)

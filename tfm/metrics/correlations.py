"""How well predicted numbers follow the true ones."""

import numpy as np


def correlations(true: np.ndarray, predicted: np.ndarray) -> dict[str, float | None]:
    """None where either side is constant."""
    from scipy import stats  # slow to import

    varied = np.ptp(true) and np.ptp(predicted)
    kinds = {"spearman": stats.spearmanr, "pearson": stats.pearsonr}
    return {name: 100 * float(kind(true, predicted).statistic) if varied else None for name, kind in kinds.items()}

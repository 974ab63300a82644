"""Comparing rankings."""

from collections.abc import Sequence

from scipy.stats import rankdata, spearmanr


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's; None if either side is constant, and so has no ranking."""
    return float(spearmanr(first, second).statistic) if min(len(set(first)), len(set(second))) > 1 else None


def places(errors: Sequence[float]) -> list[float]:
    """From 1, for the lowest error. Ties share their mean place."""
    return rankdata(errors).tolist()

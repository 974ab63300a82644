"""What protection costs a recommender: PureSVD (Cremonesi et al. 2010), on scikit-learn's truncated SVD."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from shieldwall.privacy.classifiers.features import keeping, owners, scaled
from shieldwall.privacy.measuring.trial import Groups, Protection

TOP, FACTORS, HIDDEN_SHARE = 10, 20, 0.2
MAX_SCORES = 15_000_000


class Quality(NamedTuple):
    precision: float
    ndcg: float


class Recommender:
    """It learns from protected records only, and is judged on real ratings that were hidden before protection."""

    def __init__(self, groups: Groups, seed: int) -> None:
        scored = groups.scored[np.arange(len(groups.scored))[: max(100, MAX_SCORES // groups.scored.levels.shape[1])]]
        hidden = np.random.default_rng(seed).random(scored.levels.nnz) < HIDDEN_SHARE
        self._others, self._seed, self._wanted = groups.attacker, seed, keeping(scored.levels, hidden)
        self._users = replace(scored, ratings=replace(scored.ratings, levels=keeping(scored.levels, ~hidden)))

    def quality(self, protection: Protection) -> Quality:
        from sklearn.decomposition import TruncatedSVD

        rng = np.random.default_rng(self._seed)
        own, others = (scaled(protection(each, rng), each.top) for each in (self._users, self._others))
        judged, count = np.flatnonzero(np.diff(self._wanted.indptr)), min(TOP, own.shape[1] - 1)
        if not (own.nnz and len(judged) and count):
            return Quality(0, 0)
        model = TruncatedSVD(min(FACTORS, own.shape[1] // 2), random_state=0).fit(vstack([own, others], "csr"))
        scores = model.inverse_transform(model.transform(own))
        # Users skip what they have really rated, and the service what it believes they have.
        for rated in (own, self._users.levels):
            scores[owners(rated), rated.indices] = -np.inf
        best = np.argpartition(-scores[judged], count - 1, axis=1)[:, :count]
        best = np.take_along_axis(best, np.argsort(-scores[judged[:, None], best], axis=1), 1)
        hits, discounts = self._wanted[judged[:, None], best].toarray() > 0, 1 / np.log2(np.arange(count) + 2)
        ideal = discounts.cumsum()[np.diff(self._wanted.indptr)[judged].clip(max=count) - 1]
        return Quality(float(hits.mean()), float((hits @ discounts / ideal).mean()))

"""Quantization Probabilistic Mapping (Salamatian et al.).

Profiles are quantized to a few representatives. A random mapping between those then minimizes the mutual information
with the attribute, under an expected number of edits. Quantizing alone costs about a whole profile, so a smaller
budget is met by treating only that share of the users.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from shieldwall.privacy.batch import Edits
from shieldwall.privacy.classifiers.features import one_hot, rated, unit_rows
from shieldwall.privacy.draws import pick
from shieldwall.privacy.population import Population
from shieldwall.privacy.ratings import Array

CLUSTERS, STEPS = 32, 200
PRICES = np.geomspace(1e-4, 30, 25)


class QPM:
    def __init__(self, known: Population) -> None:
        from sklearn.cluster import KMeans

        inputs = unit_rows(known.levels)
        self._clusters = KMeans(max(1, min(CLUSTERS, len(known) // 10)), n_init=1, random_state=0).fit(inputs)
        members = one_hot(self._clusters.labels_, self._clusters.n_clusters)
        sizes, raters = members.sum(0).clip(1), (rated(known.levels).T @ members).T
        # A representative has its cluster's commonest items, as many as a member has, at their mean rating.
        places = np.argsort(np.argsort(-raters, axis=1, kind="stable"), axis=1)
        means = np.rint((known.levels.T @ members).T / raters.clip(1))
        self._representatives = csr_array((means * (places < (raters.sum(1) / sizes)[:, None])).astype(np.uint8))
        self._shares, self._costs = sizes / sizes.sum(), members.T @ self._distances(known.levels) / sizes[:, None]
        joint = one_hot(known.labels, known.classes).T @ members / len(known)
        self._mappings = [self._mapping(joint + 1e-9, price) for price in PRICES]

    def __call__(self, budget: float, users: Population, rng: np.random.Generator) -> Edits:
        mapping = next((each for each in self._mappings if self._cost(each) <= budget), self._mappings[-1])
        treated = np.flatnonzero(rng.random(len(users)) < budget / max(self._cost(mapping), 1e-9))
        clusters = self._clusters.predict(unit_rows(users.levels))[treated]
        new = self._representatives[pick(mapping[clusters], rng.random(len(treated)))]
        rows, items = (new != users.levels[treated]).nonzero()
        return Edits(treated[rows], items, new[rows, items] if len(rows) else np.empty(0, int))

    def _distances(self, levels: csr_array) -> Array:
        """Users x representatives, in edits."""
        others = self._representatives
        shared = (rated(levels) @ rated(others).T).toarray()
        same = sum((rated(levels == level) @ rated(others == level).T).toarray() for level in np.unique(others.data))
        return np.diff(levels.indptr)[:, None] + np.diff(others.indptr) - shared - same

    def _cost(self, mapping: Array) -> float:
        return float(self._shares @ (mapping * self._costs).sum(1))

    def _mapping(self, joint: Array, price: float) -> Array:
        """Mirror descent on the information plus `price` times the edits, which is convex."""
        logits = np.zeros(self._costs.shape)
        for _ in range(STEPS):
            released = joint @ softmax(logits, axis=1) + 1e-300
            surprise = np.log(released / released.sum(0) / joint.sum(1, keepdims=True))
            logits -= (joint / joint.sum(0)).T @ surprise + price * self._costs
        return softmax(logits, axis=1)

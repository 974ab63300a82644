"""The mechanisms that the paper compares AttriGuard with. They serve audits, and cannot be deployed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.attriguard import AttriGuard
from shieldwall.privacy.auditing import phase_one
from shieldwall.privacy.auditing.qpm import QPM
from shieldwall.privacy.batch import Edits
from shieldwall.privacy.classifiers.features import level_counts
from shieldwall.privacy.classifiers.tallies import Tallies
from shieldwall.privacy.population import Population
from shieldwall.privacy.ratings import Array
from shieldwall.registry import Registry

Method = Callable[[float, Population, np.random.Generator], Edits]


@dataclass(frozen=True)
class Baseline:
    description: str
    fit: Callable[[Population], Method]


def linear_attriguard(known: Population) -> AttriGuard:
    return AttriGuard.fit(known.levels, known.labels, known.attribute.values, known.top)


def _chi_square(known: Population) -> Array:
    """Items x values, negative where a value's people rate the item less than others do."""
    tallies = Tallies.of(known.levels, known.labels, known.classes)
    sizes = np.bincount(known.labels, minlength=known.classes)
    rates, shares = tallies.raters[:, None] / len(known), sizes / len(known)
    surplus = tallies.counts - rates * sizes
    return surplus * np.abs(surplus) / (len(known) * rates * (1 - rates) * shares * (1 - shares) + 1e-9)


def _correlated(strengths: Array, known: Population) -> Method:
    """Adds, at their mean rating, the unrated items that go most with a value other than the user's true one."""
    ranked = np.argsort(-strengths, axis=0, kind="stable").T
    given = level_counts(known.levels.indices, known.levels.data, len(strengths), known.top) + 1e-6
    means = np.rint(given @ np.arange(1, known.top + 1) / given.sum(1))

    def edits(budget: float, users: Population, rng: np.random.Generator) -> Edits:
        decoys = (users.labels + rng.integers(1, users.classes, len(users))) % users.classes
        counts, starts = (budget + rng.random(len(users))).astype(int), users.levels.indptr
        added = []
        for decoy, count, own in zip(decoys, counts, np.split(users.levels.indices, starts[1:-1]), strict=True):
            best = ranked[decoy, : count + len(own)]
            added.append(best[(best[:, None] != own).all(1)][:count])
        items = np.concatenate(added)
        return Edits(np.repeat(np.arange(len(users)), [len(each) for each in added]), items, means[items])

    return edits


def _randomized_response(budget: float, users: Population, rng: np.random.Generator) -> Edits:
    """Every entry, rated or not, takes another level with the same small chance."""
    cells = len(users) * users.levels.shape[1]
    chosen = rng.choice(cells, rng.binomial(cells, min(1, budget / users.levels.shape[1])), replace=False)
    rows, items = np.divmod(chosen, users.levels.shape[1])
    old = users.levels[rows, items] if len(rows) else np.empty(0, int)
    return Edits(rows, items, (old + rng.integers(1, users.top + 1, len(rows))) % (users.top + 1))


def released(method: Method, budget: float, users: Population, rng: np.random.Generator) -> csr_array:
    return method(budget, users, rng).applied_to(users.levels)


BASELINES: Registry[Baseline] = Registry("mechanism")


def _add(name: str, description: str, fit: Callable[[Population], Method]) -> None:
    BASELINES.add(name, Baseline(description, fit))


_add("jsma", "AttriGuard with JSMA as Phase I", lambda known: partial(phase_one.jsma, linear_attriguard(known)))
_add("fgsm", "AttriGuard with FGSM as Phase I", lambda known: partial(phase_one.fgsm, linear_attriguard(known)))
_add(
    "blurme",
    "adds items with large logistic weights for another value; needs the true attribute",
    lambda known: _correlated(linear_attriguard(known).defender.direct.weights, known),
)
_add(
    "chisquare",
    "adds items with a large chi-square statistic for another value; needs the true attribute",
    lambda known: _correlated(_chi_square(known), known),
)
_add("qpm", "replaces profiles with those of clusters, under an optimal random mapping", QPM)
_add("ldp", "local differential privacy, by randomized response on every entry", lambda _: _randomized_response)

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

import shieldwall as sw
from shieldwall.privacy import fitting
from shieldwall.privacy.hardened import training


@contextmanager
def short_training_and_a_fixed_secret():
    """With a secret from the operating system, any assertion about a release could fail by chance."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "ROUNDS", 60)
        patch.setattr(training, "MAX_FOLDS", 4)
        patch.setattr(fitting, "secrets", SimpleNamespace(token_bytes=lambda size: bytes(range(size))))
        yield


@pytest.fixture(scope="module", autouse=True)
def repeatable_fits():
    """Not for the session, or tests elsewhere would depend on whether these ran first."""
    with short_training_and_a_fixed_secret():
        yield


@pytest.fixture(scope="session")
def people():
    """Ratings and regions of users to fit on, and the ratings of 500 others."""
    ratings, users = (table.to_pandas() for table in sw.privacy.synthetic_ratings(1500, 200))
    known = ratings["user"].isin(users["user"][:1000])
    return ratings[known], users, ratings[~known].reset_index(drop=True)


@pytest.fixture(scope="session")
def guard(people):
    with short_training_and_a_fixed_secret():
        return sw.privacy.fit(*people[:2], "region", budgets=[1, 4], progress=False)


@pytest.fixture(scope="session")
def strangers(people):
    return people[2]


@pytest.fixture(scope="session")
def stars():
    """Makes a users x items matrix in which each class favors ten items, and its labels."""

    def make(users=150, classes=2, seed=0, telling=None, items=60):
        rng = np.random.default_rng(seed)
        labels, chances = np.arange(users) % classes, np.full((classes, items), 0.15)
        for label in range(classes) if telling is None else telling:
            chances[label, 10 * label : 10 * label + 10] = 0.6
        rated = rng.random((users, items)) < chances[labels]
        return csr_array(rated * rng.integers(1, 6, rated.shape).astype(float)), labels

    return make

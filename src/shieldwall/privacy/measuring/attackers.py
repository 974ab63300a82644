"""Who tries to infer the attribute, and what each of them knows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import softmax

from shieldwall.errors import InputError
from shieldwall.privacy.attriguard import AttriGuard
from shieldwall.privacy.batch import Batch
from shieldwall.privacy.classifiers import features
from shieldwall.privacy.classifiers.linear import ABSENT, logistic
from shieldwall.privacy.classifiers.network import Network
from shieldwall.privacy.classifiers.stacked import Stacked
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import Request
from shieldwall.registry import Registry

Classifier = Callable[[csr_array], Array]
View = Callable[[csr_array], csr_array]

LOW_RANK = 200
REGION_RADIUS, REGION_POINTS = 0.05, 50
REPLAYS = 5
# A rating is stripped if the mechanism has made its kind this much more common.
SUSPICIOUS_GROWTH = 1.5


@dataclass(frozen=True)
class Lesson:
    """The users whose attribute the attacker knows."""

    records: csr_array
    """As protected, for an attacker who retrains."""
    originals: csr_array
    labels: Array
    classes: int
    top: int
    replay: Callable[[], csr_array]
    """Protects the originals again, with a new secret."""
    rng: np.random.Generator

    def scaled(self, levels: csr_array) -> csr_array:
        return features.scaled(levels, self.top)

    def network(self, inputs: csr_array | Array, **options: Any) -> Network:
        """`inputs` may hold the users several times over."""
        labels = np.resize(self.labels, inputs.shape[0])
        return Network.fit(csr_array(inputs), features.one_hot(labels, self.classes), self.rng, **options)

    @cached_property
    def stacked(self) -> tuple[Stacked, Array]:
        return Stacked.fit(self.records, self.labels, self.classes)


@dataclass(frozen=True)
class Attacker:
    knows: str
    train: Callable[[Lesson], Classifier]
    retrains: bool = False


ATTACKERS: Registry[Attacker] = Registry("attacker")
NOTHING, RELEASES = "nothing of the defense", "other users' protected records"


def register_attacker(name: str, classifier: Any) -> None:
    """Add a scikit-learn classifier to every audit and fit: once unaware of the defense, and once retrained."""
    for title, attacker in from_estimator(name, classifier).items():
        ATTACKERS.add(title, attacker)


def from_estimator(name: str, classifier: Any) -> dict[str, Attacker]:
    if not (hasattr(classifier, "fit") and hasattr(classifier, "get_params")):
        raise InputError(f"The attacker {name!r} must be a scikit-learn classifier, not {type(classifier).__name__}.")
    train = partial(_estimator, classifier)
    return {name: Attacker(NOTHING, train), f"retrained {name}": Attacker(RELEASES, train, retrains=True)}


def _estimator(classifier: Any, lesson: Lesson) -> Classifier:
    from sklearn.base import clone
    from sklearn.utils import get_tags

    sparse = get_tags(classifier).input_tags.sparse

    def view(levels: csr_array) -> Any:
        return lesson.scaled(levels) if sparse else lesson.scaled(levels).toarray()

    model = clone(classifier).fit(view(lesson.records), lesson.labels)

    def scores(levels: csr_array) -> Array:
        if hasattr(model, "predict_proba"):
            own = np.log(model.predict_proba(view(levels)) + 1e-8)
        elif hasattr(model, "decision_function"):
            own = model.decision_function(view(levels))
        else:
            own = model.predict(view(levels))[:, None] == model.classes_
        result = np.full((len(own), lesson.classes), min(ABSENT, own.min() - 1.0))
        result[:, model.classes_] = np.c_[-own, own] if own.ndim == 1 else own
        return result

    return scores


def _commonest(lesson: Lesson) -> Classifier:
    prior = np.log(np.bincount(lesson.labels, minlength=lesson.classes) + 0.1)
    return lambda levels: np.tile(prior, (levels.shape[0], 1))


def _forest(lesson: Lesson) -> Classifier:
    from sklearn.ensemble import RandomForestClassifier

    return _estimator(RandomForestClassifier(min_samples_leaf=2, random_state=lesson.rng.integers(2**31)), lesson)


def _ratings(levels: csr_array) -> csr_array:
    return 2 * features.unit_rows(levels)


def _presence(levels: csr_array) -> csr_array:
    return features.with_size(_ratings(features.rated(levels)), levels)


def _blended(levels: csr_array) -> csr_array:
    return _ratings(levels) / 2 + _ratings(features.rated(levels)) / 2


def _logistic(view: View, lesson: Lesson) -> Classifier:
    model = logistic(view(lesson.records), lesson.labels, lesson.classes, c=0.8, steps=25)
    return lambda levels: model(view(levels))


def _network(view: View, lesson: Lesson) -> Classifier:
    model = lesson.network(view(lesson.records))
    return lambda levels: model(view(levels))


def _stacked_network(lesson: Lesson) -> Classifier:
    stacked, summary = lesson.stacked
    model = lesson.network(summary, dropout=0.1, epochs=10)
    return lambda levels: model(stacked.summary(levels))


def _low_rank(lesson: Lesson) -> Classifier:
    from sklearn.utils.extmath import randomized_svd

    inputs = _ratings(lesson.records)
    basis = randomized_svd(inputs, min(LOW_RANK, *inputs.shape), random_state=lesson.rng.integers(2**31))[2].T
    # A denoised record is its coordinates times the basis, which the first layer absorbs.
    model = lesson.network(inputs @ basis, dropout=0.2)
    return lambda levels: model(_ratings(levels) @ basis)


def _adversarially_trained(lesson: Lesson) -> Classifier:
    own = AttriGuard.fit(lesson.records, lesson.labels, tuple(map(str, range(lesson.classes))), lesson.top)
    edits = own(Batch.for_trial(lesson.records, lesson.rng), Request(mechanism="attriguard")).edits
    model = lesson.network(_ratings(vstack([lesson.records, edits.applied_to(lesson.records)], "csr")), epochs=15)
    return lambda levels: model(_ratings(levels))


def _distilled(lesson: Lesson) -> Classifier:
    """Training and labeling at one temperature cancel, which leaves a student of the teacher's probabilities."""
    inputs = _ratings(lesson.records)
    student = Network.fit(inputs, softmax(lesson.network(inputs)(inputs), axis=1), lesson.rng)
    return lambda levels: student(_ratings(levels))


def _region_based(lesson: Lesson) -> Classifier:
    model = lesson.network(lesson.scaled(lesson.records))
    noise = lesson.rng.uniform(-REGION_RADIUS, REGION_RADIUS, (REGION_POINTS, lesson.records.shape[1]))
    shifts = noise.astype(np.float32) @ model.hidden.weights

    def votes(levels: csr_array) -> Array:
        hidden = model.hidden(lesson.scaled(levels))
        ballots = (features.one_hot(model.output((hidden + each).clip(0)).argmax(1), lesson.classes) for each in shifts)
        return np.log(sum(ballots) + 0.5)

    return votes


def _stripping(lesson: Lesson) -> Classifier:
    before, after = (
        features.level_counts(each.indices, each.data, each.shape[1], lesson.top)
        for each in (lesson.originals, lesson.records)
    )
    trusted = after <= SUSPICIOUS_GROWTH * before + 1

    def stripped(levels: csr_array) -> csr_array:
        return features.keeping(levels, trusted[levels.indices, levels.data - 1])

    model = replace(lesson, records=stripped(lesson.records)).stacked[0]
    return lambda levels: model(stripped(levels))


def _replaying(lesson: Lesson) -> Classifier:
    releases = vstack([lesson.records, *(lesson.replay() for _ in range(REPLAYS - 1))], "csr")
    model = lesson.network(_blended(releases), epochs=6)
    return lambda levels: model(_blended(levels))


def _add(name: str, knows: str, train: Callable[[Lesson], Classifier]) -> None:
    ATTACKERS.add(name, Attacker(knows, train, retrains=RELEASES in knows))


_add("commonest value", "how common each value is", _commonest)
_add("logistic regression", NOTHING, partial(_logistic, _ratings))
_add("random forest", NOTHING, _forest)
_add("network", NOTHING, partial(_network, _ratings))
_add("stacked", NOTHING, lambda lesson: lesson.stacked[0])
_add("low-rank denoising", "that there is noise", _low_rank)
_add("distillation", "that there is noise", _distilled)
_add("region-based", "that there is noise", _region_based)
_add("adversarial training", "AttriGuard, which it runs with a defender of its own", _adversarially_trained)
_add("retrained logistic regression", RELEASES, partial(_logistic, _ratings))
_add("retrained logistic regression on rated or not", RELEASES, partial(_logistic, _presence))
_add("retrained network", RELEASES, partial(_network, _ratings))
_add("retrained network on rated or not", RELEASES, partial(_network, _presence))
_add("retrained stacked", RELEASES, lambda lesson: lesson.stacked[0])
_add("retrained stacked network", RELEASES, _stacked_network)
_add("fingerprint stripping", f"{RELEASES}, and their originals", _stripping)
_add("replay", f"{RELEASES}, their originals, and all of the guard but its secret", _replaying)

"""What the studies share: the users, the two ways to divide them, and the attackers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from shieldwall.privacy.attriguard import Defender
from shieldwall.privacy.auditing.bench import Bench
from shieldwall.privacy.auditing.findings import NONE, Setting
from shieldwall.privacy.measuring import ATTACKERS, Attacker, Groups
from shieldwall.privacy.measuring.attackers import Classifier, Lesson, from_estimator
from shieldwall.privacy.population import Population
from shieldwall.privacy.settings import FitSettings
from shieldwall.privacy.workers import workers
from shieldwall.reproduce.rows import Row
from shieldwall.reproduce.scales import Scale
from shieldwall.reproduce.studies import Steps

LINEAR, NETWORK, TWIN, BEST = "plain logistic regression", "plain network", "twin network", "best"
# The authors' defender and attacker are networks of 50,000 and 30,000 units, trained alike. Such wide ones agree
# closely, as do two averages of narrow ones.
DEFENDERS = {"logistic": ["logistic"], "neural": ["neural"] * 4}
UNAWARE = (LINEAR, "random forest", NETWORK)
ADAPTIVE = ("low-rank denoising", "adversarial training", "distillation", "region-based")


class AttriGuardScale(Scale):
    repeats: PositiveInt
    """Each has its own attackers and draws."""
    budgets: tuple[PositiveFloat, ...] = (0.3, 0.5, 1, 2, 3, 4, 5)
    baseline_budgets: tuple[PositiveFloat, ...] = (1, 2, 4, 8, 16, 32, 64)


SCALES = {
    name: AttriGuardScale(name=name, repeats=repeats)
    for name, repeats in (("quick", 1), ("standard", 2), ("paper", 10))
}


@dataclass(frozen=True)
class Lab:
    training: Population
    test: Population
    scale: AttriGuardScale
    seed: int

    def steps(
        self, grid: Sequence[Setting], defender: str = "logistic", retraining: bool = False, recommends: bool = False
    ) -> Steps:
        return {
            f"{defender} defender, run {repeat + 1}": partial(
                self._measure, grid, defender, retraining, recommends, repeat
            )
            for repeat in range(self.scale.repeats)
        }

    def _measure(
        self, grid: Sequence[Setting], defender: str, retraining: bool, recommends: bool, repeat: int
    ) -> Iterator[Row]:
        """The paper trains both sides on all training users. An attacker who retrains needs users of its own."""
        settings = FitSettings(defender=DEFENDERS[defender], seed=self.seed + repeat)
        even, odd = (self.training[np.arange(start, len(self.training), 2)] for start in (0, 1))
        groups = Groups(even, odd, self.test) if retraining else Groups(self.training, self.training, self.test)
        with workers() as pool:
            bench = Bench(groups, grid, dict(ATTACKERS) if retraining else _papers(settings.seed), settings, pool)

            def rows(setting: Setting) -> list[Row]:
                leak, edits = bench.trial.measure(protection := bench.protection(setting))
                shared = setting._asdict() | {"defender": defender, "edits": edits}
                shared |= bench.recommender.quality(protection)._asdict() if recommends else {}
                shares = {**leak.by_attacker, BEST: max(leak.by_attacker.values())}
                return [shared | {"attacker": name, "accuracy": share.value} for name, share in shares.items()]

            yield from chain.from_iterable(pool.map(rows, [NONE, *grid]))


def _papers(seed: int) -> dict[str, Attacker]:
    """The built-in classifiers normalize each profile, which the paper's do not."""
    plain = {LINEAR: LogisticRegression(), NETWORK: MLPClassifier(100, max_iter=4, random_state=seed)}
    known = dict(ATTACKERS) | {name: from_estimator(name, model)[name] for name, model in plain.items()}
    twin = Attacker("how the neural defender was trained", _twin)
    return {name: known[name] for name in ("commonest value", *UNAWARE, *ADAPTIVE)} | {TWIN: twin}


def _twin(lesson: Lesson) -> Classifier:
    task = lesson.scaled(lesson.records), lesson.labels, lesson.classes
    model = Defender.fit(DEFENDERS["neural"], *task, seed=int(lesson.rng.integers(2**31)))
    return lambda levels: model(lesson.scaled(levels))

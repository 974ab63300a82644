"""Mechanisms side by side: the same users, the same attackers, the same recommender."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial

from shieldwall.privacy.auditing.baselines import BASELINES, released
from shieldwall.privacy.auditing.findings import DEPLOYABLE, NONE, Measurement, Setting
from shieldwall.privacy.auditing.recommender import Recommender
from shieldwall.privacy.measuring import Attacker, Groups, Trial
from shieldwall.privacy.measuring.trial import Protection, unprotected
from shieldwall.privacy.settings import FitSettings


class Bench:
    def __init__(
        self,
        groups: Groups,
        grid: Sequence[Setting],
        attackers: Mapping[str, Attacker],
        settings: FitSettings,
        pool: Executor,
        advance: Callable[[float], object] = lambda _: None,
    ) -> None:
        """Fits what the settings in `grid` need, and trains the attackers who do not retrain."""
        requests = [each.request for each in grid if each.mechanism in DEPLOYABLE]
        self.trial = Trial(groups, requests, attackers, settings, pool, advance)
        names = list({each.mechanism for each in grid} & set(BASELINES))
        self._baselines = dict(zip(names, pool.map(lambda name: BASELINES[name].fit(groups.guard), names), strict=True))
        self.recommender = Recommender(groups, settings.seed)

    def measure(self, setting: Setting) -> Measurement:
        protection = self.protection(setting)
        return Measurement(setting, *self.trial.measure(protection), self.recommender.quality(protection))

    def protection(self, setting: Setting) -> Protection:
        if setting.mechanism in self._baselines:
            return partial(released, self._baselines[setting.mechanism], setting.budget)
        return unprotected if setting == NONE else self.trial.protection(setting.request)

"""What an audit measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shieldwall.privacy.auditing.recommender import Quality
from shieldwall.privacy.expectations import Expectations
from shieldwall.privacy.measuring import Groups, Leak
from shieldwall.privacy.population import Population
from shieldwall.privacy.request import Request
from shieldwall.privacy.settings import AuditSettings


class Setting(NamedTuple):
    mechanism: str
    policy: str | None
    """Baselines have none."""
    budget: float

    @property
    def request(self) -> Request:
        return Request(**self._asdict())


NONE = Setting("none", None, 0)
DEPLOYABLE = ("hardened", "attriguard")


class Measurement(NamedTuple):
    setting: Setting
    leak: Leak
    edits: float
    """On average."""
    quality: Quality


@dataclass(frozen=True)
class Findings:
    population: Population
    groups: Groups
    settings: AuditSettings
    knowledge: Mapping[str, str]
    """What each attacker knows."""
    before: Measurement
    after: Sequence[Measurement]
    expectations: Expectations

    @property
    def mechanisms(self) -> list[str]:
        return list(dict.fromkeys(each.setting.mechanism for each in self.after))

    def series(self, mechanism: str, policy: str | None = None) -> list[Measurement]:
        """By rising budget, under the headline's policy unless another is named."""
        policies = (None, policy or self.settings.policies[0])
        return [each for each in self.after if each.setting.mechanism == mechanism and each.setting.policy in policies]

    def headline(self, mechanism: str = "hardened") -> Measurement:
        return next(each for each in self.series(mechanism) if each.setting.budget == self.settings.budget)

    def change_in_ndcg(self, mechanism: str = "hardened") -> float:
        before = self.before.quality.ndcg
        return self.headline(mechanism).quality.ndcg / before - 1 if before else 0.0

    @property
    def exposed(self) -> list[str]:
        return [self.population.attribute.values[index] for index in self.before.leak.exposed]

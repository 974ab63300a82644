"""What to evaluate, and how hard to try."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from shieldwall.budget import Eps, NormName, check_budget
from shieldwall.settings import Settings

Threat = Literal["zero-knowledge", "black-box", "gray-box", "white-box", "adaptive"]
THREATS: tuple[Threat, ...] = get_args(Threat)


class EvaluationSettings(Settings):
    eps: Eps
    norm: NormName = "linf"
    threats: Annotated[tuple[Threat, ...], Field(min_length=1)]
    limit: PositiveInt | None = None
    """Evaluate at most this many samples, chosen at random."""
    effort: float = Field(1.0, gt=0, le=100)
    """Multiplies the steps and queries of the adaptive attack."""
    seed: int = 0
    attacks: tuple[str, ...] = ()
    """Zero-knowledge attacks beside FGSM, PGD and MIM, such as `deepfool(overshoot=8/255)`."""
    labels: Annotated[int, Field(ge=2)] = 2000
    """How many labels the black-box attacker may ask for to train a substitute."""
    queries: Annotated[int, Field(ge=100)] = 2000
    """HopSkipJump's budget for each sample."""
    query_samples: PositiveInt = 20
    """How many samples HopSkipJump attacks."""
    known: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.25, 0.5)
    """The shares of the members that gray-box attackers hold."""
    dissimilarities: tuple[PositiveFloat, ...] = (0.1, 0.3, 1.0)
    """The greedy attack's limits on the normalized L2 dissimilarity."""
    eot_draws: PositiveInt = 5
    """Random transformations in each step of the ensemble EOT."""

    @field_validator("threats", mode="before")
    @classmethod
    def _weakest_first(cls, threats: Any) -> Any:
        names = [str(name).lower() for name in (threats if isinstance(threats, list | tuple | set) else [threats])]
        known = [name for name in THREATS if name in names or "all" in names]
        return known + [name for name in names if name not in (*THREATS, "all")]

    @model_validator(mode="after")
    def _possible_budget(self) -> Self:
        check_budget(self.eps, self.norm)
        return self

    def scaled(self, steps: int) -> int:
        return max(3, round(steps * self.effort))

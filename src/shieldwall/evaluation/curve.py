"""Accuracy at budgets around the one evaluated."""

from torch import Tensor

from shieldwall.attacks import APGD, Victim
from shieldwall.evaluation.trial import Trial

SMALLER, LARGER = (0.75, 0.5, 0.25), (1.25, 1.5, 2.0)


def accuracy_curve(trial: Trial, victim: Victim) -> dict[float, float]:
    """A sample that survives a budget survives all smaller ones, so each step attacks only those in doubt."""
    eps, norm = trial.settings.eps, trial.settings.norm
    curve = {0.0: trial.clean.mean().item(), eps: trial.correct.mean().item()}
    for factors in (SMALLER, LARGER) if eps else ():
        points, correct = trial.points.clone(), trial.correct
        for budget in (round(factor * eps, 9) for factor in factors if norm == "l2" or factor * eps <= 1):
            floor, ceiling = (correct, trial.clean) if budget < eps else (0 * correct, correct)
            correct = _attack_between(trial, victim, budget, points, floor, ceiling)
            curve[budget] = correct.mean().item()
    return dict(sorted(curve.items()))


def _attack_between(trial: Trial, victim: Victim, eps: float, points: Tensor, floor: Tensor, ceiling: Tensor) -> Tensor:
    """Each sample's chance of a right answer, given bounds on it. Starts from `points`, and updates them."""
    settings, correct = trial.settings, ceiling.clone()
    onward = APGD(eps=eps, norm=settings.norm, steps=settings.scaled(10), stop_early=True)
    # At another budget, another class may be the easiest to reach.
    afresh = onward.model_copy(update={"loss": "dlr", "rivals": 2, "steps": settings.scaled(6)})
    for attack, start in ((onward, points), (afresh, None)):
        if len(rows := trial.rows[correct > floor]):
            found = trial.craft(f"curve at {eps:g}", trial.using(attack, victim, start), rows)["points"]
            right = trial.judge(found, trial.y[rows], care=0.5)
            worse = right <= correct[rows]
            points[rows[worse]], correct[rows[worse]] = found[worse], right[worse]
    return correct.maximum(floor)

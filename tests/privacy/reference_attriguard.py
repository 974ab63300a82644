"""AttriGuard the slow and obvious way: a dense loop for each user and target, then a solver for each user."""

import cvxpy
import numpy as np


def logits_and_gradient(defender, x, target):
    logits, gradient = x @ defender.direct.weights + defender.direct.bias, defender.direct.weights[:, target]
    if len(defender.output):
        hidden = x @ defender.hidden.weights + defender.hidden.bias
        logits = logits + hidden.clip(0) @ defender.output
        gradient = gradient + defender.hidden.weights @ ((hidden > 0) * defender.output[:, target])
    return logits, gradient


def panda(defender, record, target, allowed=1, steps=100):
    """The edited record, or None if the target was not reached."""
    x = record.astype(np.float32)
    for step in range(steps + 1):
        logits, gradient = logits_and_gradient(defender, x, target)
        if logits.argmax() == target:
            return x
        raises, drops = (1 - x) * gradient * allowed, -x * gradient * allowed
        up, down = raises.argmax(), drops.argmax()
        if step == steps or max(raises[up], drops[down]) <= 0:
            break
        if raises[up] >= drops[down]:
            x[up] = 1
        else:
            x[down] = 0
    return None


def mixture(costs, wanted, budget):
    mixed, used = cvxpy.Variable(len(costs), nonneg=True), np.flatnonzero(wanted)
    objective = cvxpy.Maximize(wanted[used] @ cvxpy.log(mixed[used]))
    cvxpy.Problem(objective, [cvxpy.sum(mixed) == 1, costs @ mixed <= budget]).solve()
    return mixed.value


def protect(defender, records, wanted, budget):
    rng, results = np.random.default_rng(0), []
    for record in records.astype(np.float32):
        found = {target: panda(defender, record, target) for target in range(len(wanted))}
        found = {target: x for target, x in found.items() if x is not None}
        costs = np.array([(x != record).sum() for x in found.values()])
        chances = mixture(costs, wanted[list(found)], budget).clip(0)
        results.append(found[rng.choice(list(found), p=chances / chances.sum())])
    return np.array(results)

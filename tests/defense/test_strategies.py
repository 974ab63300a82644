import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

import shieldwall as sw
from shieldwall.defense import PAPER_STRATEGIES


class Lookup(nn.Module):
    """Gives the logits in the row of `table` that the input names, and counts the samples it sees."""

    seen = 0

    def __init__(self, table):
        super().__init__()
        self.register_buffer("table", table)

    def forward(self, x):
        Lookup.seen += len(x)
        return self.table[(x[:, 0] * (len(self.table) - 1)).round().long()]


def ensemble(logits, strategy="mv"):
    """A defense and inputs for logits given as members x samples x classes."""
    logits = torch.as_tensor(logits, dtype=torch.float32)
    members = [sw.Member("identity", Lookup(table), name=str(i), cost=1) for i, table in enumerate(logits)]
    for index, member in enumerate(members):
        member.transform.computation = index
    defense = sw.Defense(members, (1,), [str(i) for i in range(logits.shape[2])], strategy)
    x = torch.linspace(0, 1, logits.shape[1])[:, None]
    defense.vote(x)
    Lookup.seen = 0
    return defense, x


def oracle(logits, strategy):
    """One sample's answer, by the definitions."""
    order, probabilities = (logits.argsort(dim=1, descending=True, stable=True), logits.double().softmax(1).sum(0))

    def key(label):
        first, top_two = (order[:, 0] == label).sum(), (order[:, :2] == label).sum()
        keys = {"mv": [first], "t2mv": [top_two, first], "avep": [], "avel": [logits[:, label].double().sum()]}
        return [*keys[strategy], probabilities[label]]

    return max(range(logits.shape[1]), key=key)


def test_the_strategies_can_all_differ():
    logits = [[1.0, 0.9, 0, 0.8]] * 3 + [[-9, 0, 9, -1]] * 2 + [[0, 49, 0, 50]]
    logits[-1] = [0, 49.9, 0, 50]
    logits += [[-50, -50, -50, 1]]
    defense, x = ensemble(torch.tensor(logits)[:, None])
    assert [defense.predict(x, name).item() for name in ("mv", "t2mv", "avep", "avel")] == [0, 1, 2, 3]


def test_top_two_voting_returns_the_first_choice_when_all_agree():
    defense, x = ensemble([[[0, 2, 3]]] * 5, "T2MV")
    assert defense.predict(x).item() == 2


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow], max_examples=60)
@given(st.integers(1, 12), st.integers(2, 5), st.floats(0, 3), st.integers(0, 999))
def test_every_path_gives_the_defined_answer(members, classes, accord, seed):
    rng = torch.Generator().manual_seed(seed)
    logits = torch.randn(members, 20, classes, generator=rng) + accord * torch.randn(20, classes, generator=rng)
    defense, x = ensemble(logits)
    for name in PAPER_STRATEGIES:
        defense.strategy = name
        labels = defense.predict(x, seed=seed)
        assert torch.equal(labels, defense(x, seed).argmax(1))
        assert torch.equal(labels, defense.vote(x, seed=seed).labels)
        assert name == "rd" or labels.tolist() == [oracle(each, name) for each in logits.transpose(0, 1)]


def test_scores_keep_a_winner_that_float32_would_tie():
    defense, x = ensemble([[[1, 0]], [[0, 1 + 2e-7]]] * 20)
    assert defense(x).argmax() == defense.predict(x) == 1


@pytest.mark.parametrize(("strategy", "asked"), [("mv", 11), ("avep", 11), ("avel", 21), ("rd", 1)])
def test_only_the_members_needed_are_run(strategy, asked):
    defense, x = ensemble(torch.tensor([30.0, 0, 0]).expand(21, 50, 3), strategy)
    defense.predict(x)
    assert Lookup.seen == 50 * asked


def test_top_two_voting_stops_early_too():
    logits = torch.randn(21, 50, 10, generator=torch.Generator().manual_seed(0)) + 30 * torch.eye(10)[0]
    defense, x = ensemble(logits, "t2mv")
    assert (defense.predict(x) == 0).all()
    assert Lookup.seen < 50 * 15


def test_costly_members_come_last():
    defense, x = ensemble([[[1, 0]]] * 3)
    defense.members[0].cost = 9
    defense.members[0].classify = None
    assert defense.predict(x) == 0


def test_the_random_defense_draws_for_each_sample():
    defense, x = ensemble(torch.eye(2)[:, None].expand(2, 1000, 2), "rd")
    assert defense.is_random
    assert defense.predict(x, seed=0).float().mean().item() == pytest.approx(0.5, abs=0.06)
    assert not torch.equal(defense.predict(x), defense.predict(x))


def test_agreement_counts_all_members():
    defense, x = ensemble([[[1, 0]]] * 3 + [[[0, 1]]])
    vote = defense.vote(x)
    assert (vote.labels.item(), vote.agreement.item(), vote.member_labels.tolist()) == (0, 0.75, [[0, 0, 0, 1]])


def test_an_unknown_strategy_is_an_error():
    defense, x = ensemble([[[1, 0]]])
    with pytest.raises(sw.InputError, match="Unknown strategy 'mean'"):
        defense.predict(x, "mean")
    with pytest.raises(sw.InputError, match="Unknown strategy"):
        defense.strategy = "mean"

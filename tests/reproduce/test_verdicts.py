from dataclasses import replace

import pytest

from shieldwall.reproduce.athena import STUDIES
from shieldwall.reproduce.claims import FAILS, FALLS, HOLDS, OPEN, UNCLEAR, Claim, number
from shieldwall.reproduce.results import Account, Results
from shieldwall.reproduce.rows import Rows, Unmeasured
from shieldwall.reproduce.rules import Curve, Finding, at_most, below, in_all, in_most

SMALL = Results({}, "MNIST", full_scale=False)


def finding(holds):
    def test(_):
        if holds == "unmeasured":
            raise Unmeasured("not run")
        return Finding("", holds)

    return test


@pytest.mark.parametrize(
    ("papers", "stronger", "verdict"),
    [
        (True, True, HOLDS),
        (True, False, FALLS),
        (None, False, FALLS),
        (False, False, FAILS),
        (False, "unmeasured", FAILS),
        (True, None, UNCLEAR),
        (None, True, UNCLEAR),
        (True, "unmeasured", OPEN),
        ("unmeasured", True, OPEN),
    ],
)
def test_a_claim_must_survive_the_stronger_attacker(papers, stronger, verdict):
    assert Claim("", "", "", finding(papers), stronger=finding(stronger)).judged(SMALL).verdict == verdict


def test_a_number_is_refuted_only_under_the_papers_conditions():
    near, far = (number("", "", "MNIST", [0.9], lambda _, ours=ours: [ours]) for ours in (0.87, 0.8))
    other = number("", "", "MNIST", [0.9], lambda _: [0.8], unlike="another detector")
    assert [each.judged(SMALL).verdict for each in (near, far)] == [HOLDS, UNCLEAR]
    assert [each.judged(replace(SMALL, full_scale=True)).verdict for each in (far, other)] == [FAILS, UNCLEAR]
    assert near.judged(replace(SMALL, dataset="CIFAR-100")).verdict == OPEN


def test_sampling_error_refutes_nothing_and_shows_no_lead():
    assert [at_most(share, 0.1, 100) for share in (0.1, 0.15, 0.4)] == [True, None, False]
    assert [below(share, 0.3, 100) for share in (0.05, 0.25, 0.3, 0.35, 0.6)] == [True, None, None, None, False]


def test_an_exception_refutes_a_claim_about_all_cases_and_is_named():
    found = [in_all({"one": True, "two": last}, "sets") for last in (True, None, False)]
    assert [each.holds for each in found] == [True, None, False]
    assert found[2].ours == "true for 1 of 2 sets, false for 1 (two)"


@pytest.mark.parametrize(("yes", "no", "holds"), [(6, 3, True), (5, 4, None), (0, 4, None), (4, 5, False)])
def test_a_bare_majority_is_not_most(yes, no, holds):
    outcomes = ([True] * yes + [False] * no + [None] * 9)[:9]
    assert in_most(dict(zip("abcdefghi", outcomes, strict=True)), "").holds is holds


@pytest.mark.parametrize(
    ("values", "rises"), [([1, 2, 4, 3, 5], True), ([1, 5, 4, 3, 2], False), ([1, 4, 5, 2, 3], None), ([2] * 5, None)]
)
def test_a_trend_is_judged_on_the_whole_curve(values, rises):
    rows = Rows({"x": place, "y": value} for place, value in reversed(list(enumerate(values))))
    assert Curve.of(rows, "y", "x").rises is rises


@pytest.mark.parametrize(("robust", "verdict"), [((0.7, 0.6), HOLDS), ((0.7, 0.0), FALLS)])
def test_the_stronger_attacker_may_use_either_budget(robust, verdict):
    shared = {"samples": 100, "counted": 100, "counted_right": 0, "clean": 1}
    adaptive = [{"model": "MV", "budget": i, "eps": i, "robust_accuracy": each} for i, each in enumerate(robust)]
    eot = [
        {"model": "AVEP", "eps": i, "members_held": 1, "paper's_error_rate": each} for i, each in enumerate((0.2, 1))
    ]
    measured = {"adaptive": adaptive, "eot": eot}
    accounts = {name: Account(Rows(shared | row for row in rows), 1, 1, 0, ()) for name, rows in measured.items()}
    (claim,) = (each for study in STUDIES for each in study.claims if "designed for it" in each.text)
    assert claim.judged(replace(SMALL, accounts=accounts, settings={"adaptive_effort": 1})).verdict == verdict

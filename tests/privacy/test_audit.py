import json

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB

import shieldwall as sw
from shieldwall.privacy.auditing.baselines import BASELINES, released
from shieldwall.privacy.measuring import ATTACKERS
from shieldwall.privacy.population import Population
from shieldwall.privacy.settings import FitSettings

SMALLEST = {"budgets": [], "mechanisms": ["hardened"], "policies": ["modify-add"], "progress": False}


@pytest.fixture(scope="module")
def audit(people):
    users = people[1].replace({"north": "<script>north", "east": "=east()"})
    own = {"Gaussian": GaussianNB(), "ridge": RidgeClassifier()}
    return sw.privacy.audit(
        people[0], users, "region", budgets=[], policies="modify-add", attackers=own, progress=False
    )


def test_retraining_undoes_attriguard_but_not_the_default(audit):
    findings = audit.findings
    before, paper, default = findings.before.leak, findings.headline("attriguard").leak, findings.headline().leak
    assert paper.by_attacker["logistic regression"].high < before.by_attacker["logistic regression"].low
    assert paper.success.value > before.success.value - 0.1
    assert default.success.high < paper.success.low


@pytest.mark.parametrize("name", [*list(ATTACKERS)[1:], "Gaussian", "retrained ridge"])
def test_every_attacker_finds_an_open_leak(audit, name):
    assert audit.findings.before.leak.by_attacker[name].value > audit.expectations.guessing + 0.15


def test_the_groups_share_no_user(audit):
    ids = [user for group in audit.findings.groups for user in group.ratings.users.to_pylist()]
    assert len(ids) == len(set(ids)) == 1000


def test_the_recommender_beats_chance_and_pays_for_edits(audit):
    before = audit.findings.before.quality
    assert before.precision > 0.04
    assert 0 < audit.findings.headline("blurme").quality.ndcg < before.ndcg <= 1


def test_the_report_is_offline_and_keeps_text_as_text(audit, tmp_path):
    page = audit.save(tmp_path).read_text()
    assert "&lt;script&gt;north" in page
    assert "<script" not in page
    assert 'src="http' not in page
    assert "synthetic-" not in page
    assert "'=east()" in (tmp_path / "values.csv").read_text()
    summary = json.loads((tmp_path / "report.json").read_text())
    assert summary["protected"]["value"] == audit.protected.value
    assert {row["mechanism"] for row in summary["tables"]["mechanisms"]} == {"hardened", "attriguard", *BASELINES}


def test_shuffled_labels_show_no_leak(stars):
    ratings, labels = stars(400, 3)
    audit = sw.privacy.audit(ratings, np.random.default_rng(0).permutation(labels), **SMALLEST)
    assert audit.unprotected.low <= audit.expectations.guessing <= audit.unprotected.high
    assert audit.verdict.startswith("No attacker")


def test_the_one_value_that_leaks_is_named(stars):
    ratings, labels = stars(400, 3, telling=[1])
    audit = sw.privacy.audit(ratings, np.array(["ant", "bee", "cat"])[labels], **SMALLEST)
    assert "bee is the most exposed" in audit.sections[0].text
    assert {int(row[0]) for row in audit.tables["telling_items"].rows[:10]} == set(range(10, 20))


def test_a_majority_does_not_hide_a_leak_of_two_values(stars):
    ratings, labels = stars(600)
    kept = (labels == 0) | (np.arange(600) < 60)
    audit = sw.privacy.audit(ratings[kept], labels[kept], **SMALLEST)
    assert (audit.expectations.metric, audit.expectations.guessing) == ("AUC", 0.5)
    assert audit.unprotected.value > 0.9


@pytest.mark.parametrize("name", BASELINES)
def test_baselines_keep_to_the_scale_and_the_budget(stars, name):
    known, users = Population.read(*stars(1500, 3), FitSettings()).split([0.2, 0.8])
    release = released(BASELINES[name].fit(known), 2, users, np.random.default_rng(0))
    assert set(release.data) == {1, 2, 3, 4, 5}
    assert 1 < (release != users.levels).nnz / len(users) < 2.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"mechanisms": "blurm"}, "Did you mean blurme"), ({"attackers": {"mine": 3}}, "scikit-learn"), ({}, "60 users")],
)
def test_mistakes_are_named(stars, settings, message):
    with pytest.raises(sw.InputError, match=message):
        sw.privacy.audit(*stars(40), **settings)

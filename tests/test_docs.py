"""The manual's examples run, on tiny data and with short budgets; its commands parse; its links lead somewhere."""

import re
import shlex
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.csv
import pytest
import torch
from cyclopts import App

import shieldwall as sw
from shieldwall.building import settings as build_settings
from shieldwall.cli import app
from shieldwall.defense import STRATEGIES
from shieldwall.evaluation import EvaluationSettings
from shieldwall.privacy.hardened import training
from shieldwall.privacy.measuring import ATTACKERS
from shieldwall.report.sheets import to_picture

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = ["README.md", "docs/engineers.md", "docs/researchers.md", "docs/privacy.md"]
SHORTER = {"--time-budget": "0.03", "--preset": "pgd-at"}


def blocks(page):
    found = re.findall(r"^ *```(\w+)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(code)) for language, code in found]


def commands(code):
    lines = (line for line in code.replace("\\\n", " ").splitlines() if line.startswith("shieldwall "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


def leaves(group: App, words=()):
    for name in (name for name in group if not name.startswith("-")):
        yield from (
            [((*words, name), group[name])] if group[name].default_command else leaves(group[name], (*words, name))
        )


@pytest.fixture
def workspace(tmp_path, monkeypatch, digit_splits):
    """The files that the guides speak of. What they register is forgotten afterward."""
    monkeypatch.chdir(tmp_path)
    digits = digit_splits[0].limited(1500)
    for index in torch.isin(digits.labels, torch.tensor([0, 1])).nonzero()[:, 0].tolist():
        (folder := Path("photos", str(digits.labels[index].item()))).mkdir(parents=True, exist_ok=True)
        to_picture(digits.samples[index].numpy() / 255).save(folder / f"{index}.png")
    to_picture(digits.samples[0].numpy() / 255).save("photo.png")
    for table, name in zip(sw.privacy.synthetic_ratings(200, 60), ("ratings.csv", "users.csv"), strict=True):
        pyarrow.csv.write_csv(table, name)
    monkeypatch.setattr(build_settings, "DEFAULT_MINUTES", 0.03)
    # So short a budget must count work, or a busy machine would spend it before a member has learned anything.
    monkeypatch.setattr("time.perf_counter", time.thread_time)
    monkeypatch.setattr("shieldwall.progress.time", SimpleNamespace(monotonic=time.thread_time))
    monkeypatch.setattr(EvaluationSettings, "scaled", lambda self, steps: 3)
    monkeypatch.setattr(training, "ROUNDS", 6)
    for registry in (sw.transforms.TRANSFORMS, STRATEGIES, ATTACKERS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize("guide", GUIDES)
def test_the_examples_run(guide, shieldwall):
    names, ran = {"__name__": "example"}, 0
    for language, code in blocks(ROOT / guide):
        if language == "python":
            exec(compile(code, guide, "exec"), names)
            ran += 1
        # The server has tests of its own, and would never return.
        for words in (words for words in commands(code) if words[0] not in ("serve", "demo")):
            words = [SHORTER.get(before, word) for before, word in zip(["", *words], words, strict=False)]
            status, _, errors = shieldwall(*words)
            assert status == 0, errors
            ran += 1
    assert ran >= 3
    if "by_size" in names:
        ratings, users = sw.privacy.synthetic_ratings(100, 40)
        audit = sw.privacy.audit(ratings, users, budgets=[], mechanisms="ldp", policies="add-new", progress=False)
        assert np.isfinite([audit.findings.before.leak.by_attacker[name] for name in ("size alone", "neighbors")]).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_real_options_and_links_lead_somewhere(page):
    options = {
        words: {name for each in leaf.assemble_argument_collection() for name in each.names}
        for words, leaf in leaves(app)
    }
    for words in (words for _, code in blocks(page) for words in commands(code)):
        known = options.get(tuple(words[:1])) or options[tuple(words[:2])]
        assert {word.strip("[]") for word in words if word.lstrip("[").startswith("--")} <= known
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_reference_has_every_option_and_public_name():
    text = (ROOT / "docs/reference.md").read_text()
    everywhere = {"--output", "--json", "--overwrite", "--plugin", "--device"}
    for words, leaf in leaves(app):
        row = re.search(rf"^\| `{' '.join(words)}[ `].*", text, re.MULTILINE)[0]
        options = {each.name for each in leaf.assemble_argument_collection() if each.show and each.name[0] == "-"}
        assert set(re.findall(r"`(--[\w-]+)`", row)) == options - everywhere
    assert all(re.search(rf"[.`]{name}\b", text) for name in (*sw.__all__, *sw.privacy.__all__))

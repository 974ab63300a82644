"""Pictures of what the attacks did."""

import torch
from torch import Tensor

from shieldwall.defense import Member
from shieldwall.evaluation.trial import Trial
from shieldwall.records import Gallery, Section, Tile

SHOWN, SHOWN_MEMBERS = 8, 6


def label_name(classes: tuple[str, ...], label: int) -> str:
    return classes[label] if label >= 0 else "abstains"


def perturbation(adversarial: Tensor, x: Tensor) -> Tensor:
    """The change at full contrast, with gray for none."""
    change = adversarial - x
    return 0.5 + 0.5 * change / change.abs().max().clamp_min(1e-9)


def samples_gallery(trial: Trial) -> list[Section]:
    if trial.x.ndim != 4:
        return []
    rows = (trial.correct - trial.clean).argsort(stable=True)[:SHOWN]
    x, points, y = trial.x[rows], trial.points[rows], trial.y[rows].tolist()

    def answered(images: Tensor) -> list[Tile]:
        labels = trial.target.labels(images, trial.seed()).tolist()
        return [
            Tile(image.numpy(), label_name(trial.target.classes, label), label != truth)
            for image, label, truth in zip(images, labels, y, strict=True)
        ]

    changes = [Tile(perturbation(*pair).numpy()) for pair in zip(points, x, strict=True)]
    gallery = Gallery([], {"clean": answered(x), "change": changes, "attacked": answered(points)})
    text = "The most damaging input found for some samples, broken ones first, with the model's answers."
    return [Section("What the attacks look like", text, [gallery])]


def members_gallery(trial: Trial, exhibits: dict[str, Tensor]) -> list[Section]:
    """The paper's Figure 3: one sample under each attack, as the undefended model and some members see it."""
    defense = trial.target.defense
    if trial.x.ndim != 4 or not (defense and defense.undefended):
        return []
    stack = torch.stack(list(exhibits.values()), 1).to(defense.device)
    answers = defense.undefended.predict(stack.flatten(0, 1)).view(stack.shape[:2]).cpu()
    wrong = answers != trial.y[: len(stack), None]
    row = int((wrong.sum(1) * ~wrong[:, 0]).argmax())
    images, truth = stack[row], int(trial.y[row])

    @torch.no_grad()
    def seen_by(member: Member) -> list[Tile]:
        transformed = member.transform(images, seed=0)
        confidences, labels = (each.tolist() for each in member.classify(transformed).softmax(1).max(1))
        return [
            Tile(image.cpu().numpy(), f"{defense.classes[label]} ({confidence:.0%})", label != truth)
            for image, label, confidence in zip(transformed, labels, confidences, strict=True)
        ]

    changes = [Tile(perturbation(image, images[0]).cpu().numpy()) for image in images]
    shown = defense.members[:: -(-len(defense.members) // SHOWN_MEMBERS)]
    rows = {"undefended": seen_by(defense.undefended), "change": changes}
    rows |= {member.name: seen_by(member) for member in shown if member.transform(images[:1]).ndim == 4}
    text = f"One sample of class {defense.classes[truth]} under those attacks, after each member's transformation."
    return [Section("What the members see", text, [Gallery(list(exhibits), rows)])]

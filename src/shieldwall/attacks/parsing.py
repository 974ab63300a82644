"""Attacks as users write them on the command line."""

from typing import Any

from shieldwall.attacks.base import ATTACKS, Attack
from shieldwall.errors import InputError
from shieldwall.notation import parse_call


def parse_attack(text: str, **defaults: Any) -> Attack:
    """The attack written like `pgd(steps=100)`. It takes those `defaults` that it has a setting for."""
    name, given = parse_call(text)
    kind = ATTACKS[name.lower()]
    if "eps" in kind.model_fields and kind.model_fields["eps"].is_required() and "eps" not in defaults | given:
        raise InputError(f"{name} needs a budget, such as --eps 0.3 or --eps 8/255.")
    return kind(**{key: value for key, value in defaults.items() if key in kind.model_fields} | given)

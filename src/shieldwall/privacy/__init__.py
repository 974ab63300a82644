"""Hiding a private attribute from classifiers that read someone's ratings."""

from typing import TYPE_CHECKING

from shieldwall import lazy_names

if TYPE_CHECKING:
    from shieldwall.privacy.auditing import Audit, audit
    from shieldwall.privacy.fitting import fit
    from shieldwall.privacy.guard import Guard, load
    from shieldwall.privacy.measuring import register_attacker
    from shieldwall.privacy.release import Release
    from shieldwall.privacy.synthetic import synthetic_ratings

__all__ = ["Audit", "Guard", "Release", "audit", "fit", "load", "register_attacker", "synthetic_ratings"]

_HOMES = {
    "Audit": "auditing",
    "audit": "auditing",
    "fit": "fitting",
    "Guard": "guard",
    "load": "guard",
    "register_attacker": "measuring",
    "Release": "release",
    "synthetic_ratings": "synthetic",
}

# Imported on first use, so that protecting does not wait for what only training needs.
if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__, __all__, _HOMES)

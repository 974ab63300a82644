"""The default mechanism, fitted against attackers who retrain on its output.

Each user draws a decoy value. Every rating is a candidate for removal, and a few items typical of the decoy are
candidates for addition. A small network scores the candidates, and a threshold turns scores into chances that add up
to the budget. The network sees no item's or value's identity, only what the item says about this user, so what it
learns on some users holds for others.
"""

from shieldwall.privacy.hardened.mechanism import Hardened
from shieldwall.privacy.hardened.training import fit_hardened

__all__ = ["Hardened", "fit_hardened"]

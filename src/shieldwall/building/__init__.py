"""Training members, and building defenses from them."""

from shieldwall.building.presets import PRESETS
from shieldwall.building.run import build, train_member
from shieldwall.building.selection import Selection, select
from shieldwall.building.settings import BuildSettings

__all__ = ["PRESETS", "BuildSettings", "Selection", "build", "select", "train_member"]

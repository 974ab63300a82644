"""Training members, and building defenses from them."""

from shieldwall.building.member_search import diversity
from shieldwall.building.presets import PRESETS
from shieldwall.building.run import build, train_member
from shieldwall.building.selection import Selection, select
from shieldwall.building.settings import BuildSettings

__all__ = ["PRESETS", "BuildSettings", "Selection", "build", "diversity", "select", "train_member"]

"""The ensemble of weak defenses, and its storage."""

from shieldwall.defense.ensemble import Defense, Vote, load
from shieldwall.defense.member import Member
from shieldwall.defense.strategies import PAPER_STRATEGIES, STRATEGIES, Strategy

__all__ = ["PAPER_STRATEGIES", "STRATEGIES", "Defense", "Member", "Strategy", "Vote", "load"]

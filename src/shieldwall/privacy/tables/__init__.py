"""Ratings and attributes from the files, tables and matrices that people have, and protected ratings back to them."""

from shieldwall.privacy.tables.attributes import read_attribute
from shieldwall.privacy.tables.id_lists import read_ids
from shieldwall.privacy.tables.output import require_table_suffix
from shieldwall.privacy.tables.reading import read_ratings
from shieldwall.privacy.tables.source import Source

__all__ = ["Source", "read_attribute", "read_ids", "read_ratings", "require_table_suffix"]

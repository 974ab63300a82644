"""Labeled datasets and image files."""

from shieldwall.data.dataset import Dataset
from shieldwall.data.images import read_image
from shieldwall.data.inputs import read_inputs
from shieldwall.data.sources import Source, Split, demo_digits, load

__all__ = ["Dataset", "Source", "Split", "demo_digits", "load", "read_image", "read_inputs"]

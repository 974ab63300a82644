"""Labeled datasets and image files."""

from shieldwall.data.dataset import Dataset
from shieldwall.data.downloads import fetch
from shieldwall.data.images import read_image
from shieldwall.data.inputs import input_batches
from shieldwall.data.sources import Source, demo_digits, load
from shieldwall.data.splits import Split
from shieldwall.data.stream import Stream

__all__ = ["Dataset", "Source", "Split", "Stream", "demo_digits", "fetch", "input_batches", "load", "read_image"]

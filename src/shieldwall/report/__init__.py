"""Records to pages and pictures. Nothing here needs torch."""

from shieldwall.report.robustness import Report

__all__ = ["Report"]

"""Hiding a private attribute from classifiers that read someone's ratings."""

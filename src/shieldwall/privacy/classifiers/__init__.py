"""Classifiers of sparse ratings. Guards and attackers share them."""

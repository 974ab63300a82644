"""Counts and samples for messages."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def listed(texts: Sequence[str], most: int = 8) -> str:
    return ", ".join([quoted(text) for text in texts[:most]] + ["..."] * (len(texts) > most))

"""The error raised for a user's mistake. The command line prints it and exits with 2."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Says what is wrong, where, and the remedy."""


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Names `source` in any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs the `{extra}` extra. In Shieldwall's checkout, run: pip install '.[{extra}]'")


def unknown_name(kind: str, name: str, known: Iterable[str], remedy: str = "") -> InputError:
    """The error for a name that is not among `known`, with the likeliest corrections."""
    names = sorted(known)
    if close := get_close_matches(name.lower(), names):
        hint = f"Did you mean {' or '.join(close)}?"
    elif len(names) <= 20:
        hint = f"Choose from: {', '.join(names) or 'none'}."
    else:
        hint = ""
    return InputError(" ".join(filter(None, [f"Unknown {kind} {name!r}.", hint, remedy])))

"""The interface, and its plain twin."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Pool:
    """Works in this process. A cluster's pool has the same methods, and gives the same results."""

    remote = False

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[int, R]]:
        """Each item's index with its result, as they finish."""
        return enumerate(map(function, items))

    def share(self, value: object, remake: Callable[[], object] | None = None) -> None:
        """Send `value`, which no longer changes, to each worker once, however many jobs refer to it.

        With `remake`, workers use what that returns in its place.
        """

    def store(self, value: T) -> Callable[[], T]:
        """A function that fetches `value`, for data that no worker can hold all at once."""
        return lambda: value

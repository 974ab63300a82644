"""Times for added ratings that pass for the user's own.

An added rating imitates a real one, its model. Without the model, its two neighbors in time would be some distance
apart. The added rating goes into a gap of about that length, about as near to one end as the model is to its nearer
neighbor. So it shares a time, joins a sitting or stands alone about as often as the user's real ratings do.
Nothing here depends on another user.
"""

import numpy as np

from shieldwall.privacy.draws import uniforms
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.tables.times import DAY, NO_TIME, Clock

ROUNDS = 12
FAITHFUL_ROUNDS = 3
DRAWS = 8
EPOCH_SIZES = (1e8, 1e11, 1e14, 1e17)
"""From these sizes on, a plain number counts seconds, milliseconds, microseconds and nanoseconds."""


def draw_times(times: Array, owners: Array, users: Array, seeds: Array, clock: Clock) -> Array:
    """A time for each of `users`, from the real `times` that `owners` assigns to that user, and a seed."""
    order = np.lexsort((times, owners))
    times, owners = times[order], owners[order]
    first, last = np.searchsorted(owners, users), np.searchsorted(owners, users, "right")
    drawn = times[first + (_uniform(seeds, 0) * (last - first)).astype(np.int64)]
    # A copy is right where the model has no time, or the user has only one.
    known = times != NO_TIME
    if not known.any():
        return drawn
    timelines = _Timelines(times[known], owners[known], clock)
    lines = np.searchsorted(timelines.users, users)
    timed = np.flatnonzero(drawn != NO_TIME)
    pending = active = timed[timelines.sizes[lines[timed]] > 1]
    apart = np.zeros(len(users), bool)
    settled = np.zeros(len(users), int)
    for round_ in range(ROUNDS):
        drawn[pending], apart[pending], cramped = timelines.draw(lines[pending], seeds[pending], round_)
        settled[pending] = round_
        # Of two that fell on one time by chance, the later comer draws again.
        active = active[np.isin(users[active], users[pending])]
        ranked = active[np.lexsort((seeds[active], settled[active], drawn[active], users[active]))]
        clash = (np.diff(users[ranked]) == 0) & (np.diff(drawn[ranked]) == 0) & apart[ranked[1:]]
        if not len(pending := np.union1d(pending[cramped], ranked[1:][clash])):
            break
    return drawn


class _Timelines:
    """Each user's rising times, with the gaps between them counted in that user's own precision."""

    def __init__(self, times: Array, owners: Array, clock: Clock) -> None:
        self.times = times
        self.starts = np.flatnonzero(np.diff(owners, prepend=-1))
        self.users = owners[self.starts]
        self.sizes = np.diff(self.starts, append=len(times))
        lasts = self.starts + self.sizes - 1
        gaps = np.diff(times, append=times[-1])
        gaps[lasts] = 0
        self.units, self.days = _precision(np.gcd.reduceat(gaps, self.starts), times[lasts], clock)
        self.gaps = gaps // np.repeat(self.units, self.sizes)
        lengths = self.gaps.astype(np.float32)
        lengths[lasts] = np.inf
        keys = _keys(np.repeat(np.arange(len(self.sizes)), self.sizes), lengths)
        self.by_length = np.argsort(keys, kind="stable")
        self.keys = keys[self.by_length]

    def draw(self, lines: Array, seeds: Array, round_: int) -> tuple[Array, Array, Array]:
        """Times; which of them should be shared with no other rating; and which of those found no room."""
        pick, stretch, tie, spread, place, side, hour = (_uniform(seeds, DRAWS * round_ + k) for k in range(1, DRAWS))
        starts, sizes, units = self.starts[lines], self.sizes[lines], self.units[lines]
        model = starts + 1 + (pick * (sizes - 2)).astype(np.int64)
        before, after = self.gaps[model - 1], self.gaps[model]
        near = np.where(sizes > 2, np.minimum(before, after), before)
        wanted = (before + after) * 2 ** (stretch - 0.5 + max(0, round_ - FAITHFUL_ROUNDS))
        chosen = self._gap_like(wanted, lines, tie)
        gap = self.gaps[chosen]

        offset = near * 4 ** (spread - 0.5)
        anywhere = (near > 0) & ((2 * offset > gap) | (round_ >= FAITHFUL_ROUNDS))
        offset = np.where(anywhere, 1 + place * (gap - 1), np.maximum(offset + 0.5, near > 0)).astype(np.int64)
        offset = np.where(side < 0.5, offset, gap - offset).clip(0, gap)

        # Far from its neighbors, a rating keeps its model's time of day: people sleep.
        day = self.days[lines]
        shift = ((self.times[model] - self.times[chosen]) // units - offset + day // 2) % day - day // 2
        shifted = offset + shift + ((hour - 0.5) * day / 36).astype(np.int64)
        far = (np.minimum(offset, gap - offset) > day // 4) & (shifted > 0) & (shifted < gap)
        return self.times[chosen] + np.where(far, shifted, offset) * units, near > 0, (near > 0) & (gap < 2)

    def _gap_like(self, wanted: Array, lines: Array, tie: Array) -> Array:
        """The position of one of the user's gaps whose length is nearest to `wanted`, by ratio."""
        first, last = self.starts[lines], self.starts[lines] + self.sizes[lines] - 2
        above = np.searchsorted(self.keys, _keys(lines, wanted)).clip(first, last)
        below = np.maximum(above - 1, first)
        middle = np.sqrt(self.gaps[self.by_length[above]].astype(float) * self.gaps[self.by_length[below]])
        key = self.keys[np.where(wanted > middle, above, below)]
        low, high = np.searchsorted(self.keys, key), np.searchsorted(self.keys, key, "right")
        return self.by_length[low + (tie * (high - low)).astype(np.int64)]


def _keys(lines: Array, lengths: Array) -> Array:
    """Numbers that sort by user, then length. The bits of a float that is not negative rise with it."""
    return lines.astype(np.int64) << 32 | lengths.astype(np.float32).view(np.int32)


def _precision(divisors: Array, latest: Array, clock: Clock) -> tuple[Array, Array]:
    """For each user, the coarsest natural unit that divides all gaps, and how many make a day (1 if unknown)."""
    size = np.searchsorted(EPOCH_SIZES, latest // clock.per_unit, "right")
    dated = clock.dated | (size > 0)
    second = clock.per_unit * 1000 ** np.where(clock.dated, 0, np.maximum(size - 1, 0))
    units = np.ones_like(divisors)
    for unit in [np.minimum(10**power, second) for power in range(10)] + [
        np.where(dated, second * seconds, second) for seconds in (60, 3600, DAY)
    ]:
        units = np.where(divisors % unit == 0, unit, units)
    return units, np.where(dated, second * DAY // units, 1)


def _uniform(seeds: Array, index: int) -> Array:
    return uniforms(seeds, np.full(len(seeds), index, np.uint64))

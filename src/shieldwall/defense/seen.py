"""The record of the samples that went into a defense, which lets an evaluation leave them out."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping

Seen = Mapping[str, str]
"""The `training` and `validation` samples, as `data.seen.remember` gives them. Empty for data with its own splits."""


def merged(records: Iterable[Seen]) -> Seen:
    """One record for members that were trained apart. A sample that any of them trained on is no validation sample."""
    distinct = list({tuple(record.items()): record for record in records if record}.values())
    if len(distinct) < 2:
        return distinct[0] if distinct else {}
    # Reading data takes libraries that a stored defense does not need.
    from shieldwall.data.dataset import DIGEST_BYTES
    from shieldwall.data.seen import MAX_REMEMBERED

    def digests(part: str) -> set[bytes]:
        packed = b"".join(b64decode(record[part]) for record in distinct)
        return {packed[start : start + DIGEST_BYTES] for start in range(0, len(packed), DIGEST_BYTES)}

    training = digests("training")
    parts = {"training": training, "validation": digests("validation") - training}
    if sum(map(len, parts.values())) > MAX_REMEMBERED:
        return distinct[0]
    return {part: b64encode(b"".join(sorted(found))).decode() for part, found in parts.items()}

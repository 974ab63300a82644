"""Reading the JSON that describes a stored defense or guard."""

import json
from pathlib import Path
from typing import Any

from shieldwall.errors import InputError

MAX_MANIFEST_BYTES = 32 * 2**20


def read_manifest(path: Path, newest_version: int) -> dict[str, Any]:
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_MANIFEST_BYTES // 2**20} MiB.")
    try:
        content = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Copy the folder again.") from None
    version = content.get("format_version")
    if isinstance(version, int) and version > newest_version:
        raise InputError(
            f"{path} has format version {version}; this Shieldwall reads up to {newest_version}. Upgrade Shieldwall."
        )
    return content

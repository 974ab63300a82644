"""A guard's folder: a manifest, its tables, and its secret.

The tables and the secret are named by their content and the manifest is replaced in one step, so the folder holds the
old guard or the new one whenever a write is interrupted.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pyarrow as pa
import safetensors.numpy

from shieldwall.errors import InputError, blaming
from shieldwall.files import locked, write_atomically
from shieldwall.manifests import read_manifest
from shieldwall.privacy.attriguard import AttriGuard, Defender
from shieldwall.privacy.editor import Editor
from shieldwall.privacy.hardened import Hardened
from shieldwall.privacy.hardened.knowledge import Knowledge
from shieldwall.privacy.hardened.mechanism import Tactic
from shieldwall.privacy.manifest import FORMAT_VERSION, SECRET_BYTES, Description, Manifest
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.request import POLICIES
from shieldwall.privacy.shapes import check_shapes

TABLES, SECRET = "tables-{:.12}.safetensors", "secret-{:.12}"
OWN_FILE = re.compile(r"tables-[0-9a-f]{12}\.safetensors|secret-[0-9a-f]{12}")


def write_guard(folder: Path, description: Description, editor: Editor, secret: bytes) -> None:
    parts = {"prior": editor.attriguard.prior, "defender": editor.attriguard.defender, **editor.hardened.tactics}
    parts |= {f"fold{index}": knowledge for index, knowledge in enumerate(editor.hardened.folds)}
    tables = safetensors.numpy.save({name: array for key in parts for name, array in _arrays(key, parts[key])})
    manifest = Manifest(
        kind="guard",
        format_version=FORMAT_VERSION,
        description=description,
        guided_budget=editor.hardened.guided_budget,
        folds=len(editor.hardened.folds),
        tables_sha256=hashlib.sha256(tables).hexdigest(),
        secret_sha256=hashlib.sha256(secret).hexdigest(),
        items=editor.items.to_pylist(),
    )
    files = {TABLES.format(manifest.tables_sha256): tables, SECRET.format(manifest.secret_sha256): secret}
    with locked(folder):
        for name, content in files.items():
            write_atomically(folder / name, content, private=True)
        write_atomically(folder / "manifest.json", manifest.model_dump_json(indent=1))
        for file in folder.iterdir():
            if OWN_FILE.fullmatch(file.name) and file.name not in files:
                file.unlink()


def read_guard(folder: Path) -> tuple[Description, Editor, bytes]:
    if not (path := folder / "manifest.json").is_file():
        raise InputError(f"{folder} is not a stored guard: it has no manifest.json. Make one with `privacy fit`.")
    content = read_manifest(path, FORMAT_VERSION)
    if content.get("kind") != "guard":
        raise InputError(f"{folder} holds something other than a guard. Make one with `privacy fit`.")
    with blaming(path):
        manifest = Manifest(**content)
    secret, about = _intact(folder, SECRET, manifest.secret_sha256), manifest.description
    with blaming(folder):
        try:
            arrays = safetensors.numpy.load(_intact(folder, TABLES, manifest.tables_sha256))
        except safetensors.SafetensorError as error:
            raise InputError(f"the tables are not a safetensors file ({error}).") from None
        check_shapes(arrays, len(manifest.items), len(about.values), len(about.scale), manifest.folds)
        if len(secret) != SECRET_BYTES or len(set(manifest.items)) < len(manifest.items):
            raise InputError(f"the secret must have {SECRET_BYTES} bytes, and no item may be listed twice.")
    folds = [_rebuilt(Knowledge, f"fold{index}", arrays) for index in range(manifest.folds)]
    tactics: dict[str, Tactic] = {policy: _rebuilt(Tactic, policy, arrays) for policy in POLICIES}
    attriguard = AttriGuard(_rebuilt(Defender, "defender", arrays), about.values, arrays["prior"], len(about.scale))
    hardened = Hardened(folds, tactics, manifest.guided_budget)
    return about, Editor(pa.array(manifest.items, pa.string()), hardened, attriguard), secret


def _intact(folder: Path, pattern: str, sha256: str) -> bytes:
    path = folder / pattern.format(sha256)
    if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != sha256:
        raise InputError(f"{path} is missing, or does not match its checksum. Copy the guard again.")
    return content


def _arrays(name: str, part: Any) -> Iterator[tuple[str, Array]]:
    if not is_dataclass(part):
        yield name, np.ascontiguousarray(part)
        return
    for each in fields(part):
        yield from _arrays(f"{name}.{each.name}", getattr(part, each.name))


def _rebuilt(kind: Any, name: str, arrays: Mapping[str, Array]) -> Any:
    if not is_dataclass(kind):
        return arrays[name].copy()
    return kind(*(_rebuilt(inner, f"{name}.{key}", arrays) for key, inner in get_type_hints(kind).items()))  # type: ignore[operator]

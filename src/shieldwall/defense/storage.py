"""A defense's folder.

Weights are named by their content and the manifest is replaced in one step, so the folder holds
the old defense or the new one whenever a write is interrupted.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from shieldwall.defense.manifest import FORMAT_VERSION, WEIGHTS_NAME, Manifest, MemberEntry, StepEntry, Unfinished
from shieldwall.defense.member import Member
from shieldwall.errors import InputError, blaming
from shieldwall.files import locked, write_atomically
from shieldwall.manifests import read_manifest
from shieldwall.models import load_weights, weights_bytes
from shieldwall.transforms import Step, Transform


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._manifest = self.path / "manifest.json"
        self._unfinished = self.path / "unfinished.json"

    @contextmanager
    def locked(self) -> Iterator[Self]:
        with locked(self.path):
            yield self

    def read_manifest(self) -> Manifest:
        if not self._manifest.is_file():
            if self._unfinished.is_file():
                raise InputError(f"The build of {self.path} is unfinished. Run the same build again to resume.")
            raise InputError(f"{self.path} is not a stored defense: it has no {self._manifest.name}.")
        content = read_manifest(self._manifest, FORMAT_VERSION)
        if content.get("kind") == "guard":
            raise InputError(f"{self.path} holds a privacy guard, not a defense.")
        with blaming(self._manifest):
            return Manifest(**content)

    def commit(self, manifest: Manifest) -> None:
        """Make `manifest` the folder's defense, and delete the weights that it does not use."""
        write_atomically(self._manifest, manifest.model_dump_json(indent=1))
        used = {entry.weights for entry in (*manifest.members, manifest.undefended) if entry}
        for file in self.path.glob("weights/*"):
            if re.fullmatch(WEIGHTS_NAME, file.name) and f"weights/{file.name}" not in used:
                file.unlink()
        self._unfinished.unlink(missing_ok=True)

    def read_unfinished(self) -> Unfinished | None:
        if not self._unfinished.is_file():
            return None
        content = read_manifest(self._unfinished, FORMAT_VERSION)
        with blaming(self._unfinished):
            return Unfinished(**content)

    def write_unfinished(self, unfinished: Unfinished) -> None:
        write_atomically(self._unfinished, unfinished.model_dump_json(indent=1))

    def write_member(self, member: Member) -> MemberEntry:
        if member.blueprint is None:
            raise InputError(
                f"Cannot save the member {member.name!r}: nothing says how to rebuild its model. Register the "
                "architecture with sw.models.register, and give the member blueprint=sw.models.Blueprint.of(...)."
            )
        content = weights_bytes(member.model)
        digest = hashlib.sha256(content).hexdigest()
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", member.name).strip("-")[:60] or "member"
        name = f"weights/{stem}-{digest[:12]}.safetensors"
        if not self.holds(name, digest):
            write_atomically(self.path / name, content)
        return MemberEntry(
            name=member.name,
            transform=[StepEntry(name=step.name, parameters=step.parameters) for step in member.transform.steps],
            model=member.blueprint,
            weights=name,
            sha256=digest,
            validation_accuracy=member.validation_accuracy,
            cost=member.cost,
        )

    def holds(self, name: str, sha256: str) -> bool:
        if not (self.path / name).is_file():
            return False
        with (self.path / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256

    def require_intact(self, entry: MemberEntry) -> None:
        if not self.holds(entry.weights, entry.sha256):
            raise InputError(
                f"{self.path / entry.weights} is missing, or does not match its checksum. Copy the defense again."
            )

    def read_member(self, entry: MemberEntry) -> Member:
        self.require_intact(entry)
        with blaming(f"{self.path}, member {entry.name}"):
            transform = Transform(Step(step.name, step.parameters) for step in entry.transform)
            model = entry.model.create()
        return Member(
            transform,
            load_weights(model, self.path / entry.weights),
            name=entry.name,
            blueprint=entry.model,
            validation_accuracy=entry.validation_accuracy,
            cost=entry.cost,
        )

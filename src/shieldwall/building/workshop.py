"""A build's finished work, kept on disk when there is a folder, so that the same build can resume."""

from collections.abc import Callable
from typing import Any

from shieldwall.defense import Member
from shieldwall.defense.manifest import MemberEntry, Unfinished
from shieldwall.defense.storage import Folder
from shieldwall.errors import InputError
from shieldwall.files import require_free_folder
from shieldwall.parallel import Pool


class Workshop:
    def __init__(
        self, folder: Folder | None, record: dict[str, Any], overwrite: bool, pool: Pool | None = None
    ) -> None:
        self._folder, self._record, self.pool = folder, record, pool or Pool()
        self._entries: dict[str, MemberEntry] = {}
        self.findings: dict[str, Any] = {}
        if folder:
            self._open(folder, overwrite)

    @property
    def finished(self) -> set[str]:
        return set(self._entries)

    def member(self, name: str, train: Callable[[], Member]) -> Member:
        return self.resumed(name) if name in self._entries else self.keep(name, train())

    def resumed(self, name: str) -> Member:
        assert self._folder
        return self._folder.read_member(self._entries[name])

    def keep(self, name: str, member: Member) -> Member:
        if self._folder:
            self._entries[name] = self._folder.write_member(member)
            self._save()
        return member

    def finding(self, key: str, measure: Callable[[], Any]) -> Any:
        """A measurement, which must be plain JSON data."""
        if key not in self.findings:
            self.findings[key] = measure()
            self._save()
        return self.findings[key]

    def _save(self) -> None:
        if self._folder:
            members = list(self._entries.values())
            self._folder.write_unfinished(Unfinished(settings=self._record, members=members, findings=self.findings))

    def _open(self, folder: Folder, overwrite: bool) -> None:
        earlier = folder.read_unfinished()
        if earlier and earlier.settings == self._record:
            self._entries = {each.name: each for each in earlier.members if folder.holds(each.weights, each.sha256)}
            self.findings = dict(earlier.findings)
        elif earlier and earlier.members and not overwrite:
            changed = ", ".join(
                key for key in self._record | earlier.settings if self._record.get(key) != earlier.settings.get(key)
            )
            raise InputError(
                f"{folder.path} holds an unfinished build that differs in: {changed}. "
                "Repeat that build to resume it, or pass --overwrite to start again."
            )
        else:
            require_free_folder(folder.path, overwrite, ignoring="unfinished.json")
            self._save()

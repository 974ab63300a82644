"""A reproduction's folder. It keeps each finished piece of work, and lets several processes share the rest."""

import json
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from shieldwall.errors import InputError
from shieldwall.files import require_free_folder, write_atomically

SECONDS_BETWEEN_LOOKS = 0.2


class Notebook:
    def __init__(self, folder: str | Path, settings: Mapping[str, Any]) -> None:
        """`settings` is plain JSON data, and holds all that the results depend on."""
        self.folder = Path(folder)
        require_free_folder(self.folder, overwrite=True)
        with self.lock("settings"):
            self._adopt(json.loads(json.dumps(settings)))

    def path(self, *names: str) -> Path:
        """The place for a piece of work. Names may be any text that differs in more than punctuation."""
        return self.folder.joinpath(*(re.sub(r"[^\w.-]+", "_", name) for name in names))

    def lock(self, name: str) -> FileLock:
        """It dies with its process, so a killed run blocks nobody."""
        (self.folder / ".locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.path(".locks", name))

    def share(self, jobs: Mapping[Path, Callable[[], object]]) -> None:
        """Run each job whose path is missing. One that another process has is passed over, and waited for last.

        A job must make its path appear in one step. It may itself share the jobs that it depends on.
        """
        waiting = list(jobs)
        while waiting := [path for path in waiting if not self._settled(path, jobs[path])]:
            time.sleep(SECONDS_BETWEEN_LOOKS)

    def _settled(self, path: Path, job: Callable[[], object]) -> bool:
        if path.exists():
            return True
        try:
            held = self.lock(path.relative_to(self.folder).as_posix()).acquire(blocking=False)
        except Timeout:
            return False
        with held:
            if not path.exists():
                job()
        return True

    def _adopt(self, settings: dict[str, Any]) -> None:
        path = self.folder / "settings.json"
        if path.exists():
            earlier = read_json(path)
            if changed := [key for key in settings | earlier if settings.get(key) != earlier.get(key)]:
                raise InputError(
                    f"{self.folder} holds a reproduction that differs in: {', '.join(changed)}. "
                    "Repeat its settings to resume it, or choose another folder."
                )
        elif any(self.folder.glob("[!.]*")):
            raise InputError(f"{self.folder} holds other files. Choose an empty folder, or a new one.")
        else:
            write_atomically(path, json.dumps(settings, indent=1))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it, and run the command again.") from None

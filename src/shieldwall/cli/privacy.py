import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

import shieldwall as sw
from shieldwall.cli.options import Json, Output, Overwrite, Plugins, import_plugins, merged
from shieldwall.cli.printing import print_json, print_lines, print_table
from shieldwall.errors import InputError
from shieldwall.files import require_free_file, require_free_folder

if TYPE_CHECKING:
    from shieldwall.privacy import Audit, Guard

privacy = App(name="privacy", help="Find out what ratings reveal about their owners, and hide it.")

RatingsFile = Annotated[Path, Parameter(help="Ratings or likes: CSV or other text, a spreadsheet, or Parquet.")]
UsersFile = Annotated[Path, Parameter(help="A table with each user's id and attribute.")]


@Parameter(name="*", group="Columns of the ratings, by name or counted from 1")
@dataclass
class Columns:
    user: str | None = None
    """By default each is found by its usual name."""
    item: str | None = None
    rating: str | None = None
    """`none` for likes."""
    time: str | None = None
    """`none` to leave times out."""


@Parameter(name="*")
@dataclass
class Learning:
    attribute: list[str] | None = None
    """The private column of USERS. Repeat it to hide several as one."""
    bins: str | None = None
    """For a number such as an age: how many equally full bins, or their edges, such as 18,35,50."""
    user_key: str | None = None
    """The column of ids in USERS."""
    scale: str | None = None
    """Such as 1-5 or 0.5-5/0.5. By default it is inferred."""
    defender: str | None = None
    """AttriGuard's classifier: logistic (the default), neural, or an ensemble such as logistic+neural."""
    budgets: str | None = None
    """Those to measure, such as 2,4,8. By default 1, 2, 4, 10 and so on, up to the mean size of a profile."""
    seed: int | None = None
    """For splits and training. The draws of a release come from the guard's secret."""


def _given(*groups: Columns | Learning | None, **options: Any) -> dict[str, Any]:
    return merged(None, **{key: value for group in groups if group for key, value in asdict(group).items()}, **options)


@privacy.command(sort_key=0)
def audit(
    ratings: RatingsFile,
    users: UsersFile,
    /,
    *,
    output: Output,
    learning: Learning | None = None,
    budget: float | None = None,
    mechanisms: Annotated[list[str] | None, Parameter(name="--mechanism")] = None,
    policies: Annotated[list[str] | None, Parameter(name="--policy")] = None,
    columns: Columns | None = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Report what the ratings reveal, and what each mechanism would do about it.

    Parameters
    ----------
    budget
        The edits a user for the headline, 4 by default.
    mechanisms
        Compare the default only with these: attriguard, jsma, fgsm, blurme, chisquare, qpm, ldp. May be repeated.
    policies
        Measure only these: modify-add, modify-exist, add-new. May be repeated.
    """
    import_plugins(plugins)
    require_free_folder(output, overwrite)
    settings = _given(learning, columns, budget=budget, mechanisms=mechanisms, policies=policies)
    result = sw.privacy.audit(ratings, users, subject=ratings.name, **settings)
    page = result.save(output, overwrite)
    print_json(result.summary() | {"report": str(page)}) if json else print_audit(result, page)


def print_audit(result: "Audit", page: Path) -> None:
    findings, expectations = result.findings, result.expectations
    measured = [findings.before, *map(findings.headline, findings.mechanisms)]
    print_lines([result.verdict])
    print_table(
        [
            ("mechanism", "edits", f"best attacker's {expectations.metric}", "attacker"),
            *(
                (
                    each.setting.mechanism,
                    f"{each.edits:.2f}",
                    expectations.spell_interval(each.leak.success),
                    each.leak.attacker,
                )
                for each in measured
            ),
            ("guessing", "", expectations.spell(expectations.guessing), ""),
        ]
    )
    print(f"Report: {page}")


@privacy.command(sort_key=1)
def fit(
    ratings: RatingsFile,
    users: UsersFile,
    /,
    *,
    output: Output,
    learning: Learning | None = None,
    columns: Columns | None = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Fit a guard on the users who disclosed the attribute, and measure it. Overwriting a guard keeps its secret."""
    import_plugins(plugins)
    require_free_folder(output, overwrite)
    earlier = _replaced_guard(output)
    guard = sw.privacy.fit(ratings, users, **_given(learning, columns))
    guard = guard.succeeding(earlier) if earlier else guard
    guard.save(output, overwrite)
    if json:
        return print_json(guard.description.model_dump(mode="json") | {"guard": str(output)})
    print_guard(guard)
    return print(f"Saved {output}. Keep it: it holds the secret that gives each user the same edits every time.")


def _replaced_guard(folder: Path) -> "Guard | None":
    try:
        return sw.privacy.load(folder) if any(folder.glob("secret-*")) else None
    except InputError as error:
        raise InputError(
            f"The guard in {folder} does not open, so its secret cannot be kept. To start with a new secret, which "
            f"changes every user's edits, remove the folder or choose another. The cause: {error}"
        ) from None


def print_guard(guard: "Guard") -> None:
    about, expectations = guard.description, guard.expectations
    known = f"{len(guard.editor.items):,} items, fitted on {about.users:,} users"
    print_lines([f"A guard for {about.attribute} ({len(about.values)} values) over {known}."])
    if expectations is None:
        return print("Its protection was not measured: it was fitted on too few users, or with no budgets.")
    spell = expectations.spell_interval
    return print_table(
        [
            ("policy", "budget", "edits", f"best attacker's {expectations.metric}", "attacker"),
            (
                "",
                0,
                "0.00",
                spell(expectations.unprotected),
                f"guessing gives {expectations.spell(expectations.guessing)}",
            ),
            *(
                (each.policy, f"{each.budget:g}", f"{each.edits:.2f}", spell(each.success), each.attacker)
                for each in expectations.measured
            ),
        ]
    )


@privacy.command(sort_key=2)
def protect(
    guard: Annotated[Path, Parameter(help="A folder written by `privacy fit`.")],
    ratings: RatingsFile,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    budget: str = "4",
    mechanism: str | None = None,
    policy: str | None = None,
    max_edits: int | None = None,
    lock: list[str] | None = None,
    lock_file: Path | None = None,
    target: str | None = None,
    edits: Path | None = None,
    columns: Columns | None = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Edit ratings so that they no longer reveal the attribute. It never needs anyone's true value.

    Parameters
    ----------
    output
        The protected ratings: a .csv, .tsv or .parquet file.
    budget
        Edits a user on average, or a share of each profile, such as 10%.
    mechanism
        hardened (the default), or attriguard, which a retrained attacker undoes.
    policy
        modify-add (the default), modify-exist or add-new.
    max_edits
        No user gets more.
    lock
        An item that must not be added, changed or removed. May be repeated.
    lock_file
        A file of such items, one a line.
    target
        For attriguard: prior (the default), uniform, or weights such as F=1,M=2.
    edits
        Write the list of edits here, to make them by hand. Keep it private.
    """
    from shieldwall.privacy.tables import read_ids, require_table_suffix

    paths = [path for path in (output, edits) if path]
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Name a file for the protected ratings with -o, another for the edits with --edits, or both.")
    for path in paths:
        require_table_suffix(path)
        if path.exists() and ratings.exists() and path.samefile(ratings):
            raise InputError(f"{path} holds the original ratings, which would be lost. Write to another file.")
        require_free_file(path, overwrite)
    locked = [*(lock or ()), *(read_ids(lock_file) if lock_file else ())]
    options = _given(columns, mechanism=mechanism, policy=policy, max_edits=max_edits, target=_weights(target))
    release = sw.privacy.load(guard).release(ratings, budget, locked=locked, **options)
    if edits:
        release.save_edits(edits, overwrite)
    if output:
        release.save(output, overwrite)
    if json:
        return print_json(release.summary())
    return print_lines([*release.source.understood, *release.notes, f"Wrote {' and '.join(map(str, paths))}."])


def _weights(target: str | None) -> str | dict[str, str] | None:
    """Values may hold commas, as joined attributes do, so the text is cut after each weight."""
    if target is None or "=" not in target:
        return target
    pair = r"(.+?)=([^,=]*)(?:,|$)"
    pairs = re.findall(pair, target)
    weights = {value.strip(): weight for value, weight in pairs}
    if len(weights) < len(pairs) or re.sub(pair, "", target).strip():
        raise InputError(f"Cannot use the target {target!r}. Name each value once with its weight, as in F=1,M=2.5.")
    return weights

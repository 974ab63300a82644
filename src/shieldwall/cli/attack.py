from typing import Annotated

from cyclopts import Parameter

import shieldwall as sw
from shieldwall.cli.options import (
    Device,
    Eps,
    Json,
    Norm,
    Output,
    Overwrite,
    Plugins,
    Size,
    Strategy,
    import_plugins,
    merged,
)
from shieldwall.cli.printing import print_json, print_table
from shieldwall.cli.targets import Arch, Data, MemberName, Target, open_target
from shieldwall.errors import InputError, unknown_name
from shieldwall.files import require_free_folder


def attack(
    target: Target,
    data: Data,
    /,
    *,
    name: Annotated[str, Parameter(name="--attack")],
    output: Output,
    eps: Eps = None,
    norm: Norm = None,
    target_class: str | None = None,
    limit: int = 100,
    strategy: Strategy = None,
    member: MemberName = None,
    arch: Arch = None,
    size: Size = None,
    seed: int = 0,
    device: Device = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Save adversarial examples, with a contact sheet.

    Parameters
    ----------
    name
        An attack with any settings, such as `pgd` or `pgd(steps=100)`: see `shieldwall list attacks`.
    target_class
        Aim for this class, in place of any wrong one.
    limit
        Attack this many samples, chosen at random.
    seed
        Fixes the attack's randomness.
    """
    from shieldwall.attacks.parsing import parse_attack
    from shieldwall.budget import check_budget, parse_eps
    from shieldwall.data.sources import is_photo_folder
    from shieldwall.evaluation.examples import save_examples
    from shieldwall.evaluation.run import budget_of

    import_plugins(plugins)
    require_free_folder(output, overwrite)
    if output.resolve().is_relative_to(data.resolve()) and is_photo_folder(data):
        raise InputError(f"{output} lies in {data}, where the examples would pass for photos. Write them elsewhere.")
    model, dataset = open_target(target, data, arch, member, strategy, device, size)
    given = merged(None, eps=parse_eps(eps), norm=norm and norm.lower())
    chosen = parse_attack(name, seed=seed, **budget_of(model, given))
    for key, value in given.items():
        if getattr(chosen, key, None) != value:
            raise InputError(f"--{key} does not apply to {name}. Leave it out.")
    if isinstance(chosen, sw.attacks.BoundedAttack):
        check_budget(chosen.eps, chosen.norm)
    if target_class is not None and target_class not in dataset.classes:
        raise unknown_name("class", target_class, dataset.classes)
    aim = None if target_class is None else dataset.classes.index(target_class)

    summary = save_examples(model, dataset.limited(limit), chosen, output, aim)
    if json:
        print_json(summary)
        return
    distance = summary["median_distance"]
    rows = [("samples", str(summary["samples"]))]
    rows += [(key.replace("_", " "), f"{summary[key]:.1%}") for key in ("clean_accuracy", "accuracy", "success_rate")]
    rows.append((f"median {chosen.measure.capitalize()} distance", "-" if distance is None else f"{distance:.3g}"))
    print_table([*rows, ("contact sheet", output / "sheet.png")])
    print(*summary["remedies"], "One attack does not show robustness: `shieldwall evaluate` does.", sep="\n")

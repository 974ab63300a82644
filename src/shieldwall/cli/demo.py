from functools import partial
from pathlib import Path

import shieldwall as sw
from shieldwall.cli.evaluate import print_report
from shieldwall.cli.options import Device, Output, Overwrite
from shieldwall.cli.predict import predict
from shieldwall.cli.printing import print_lines
from shieldwall.cli.privacy import print_audit
from shieldwall.files import replacing, require_free_folder, write_atomically

EPS, SAMPLES, MINUTES = 0.3, 30, 0.5
RATERS, ITEMS = 1200, 300


def demo(*, output: Output = Path("demo"), device: Device = None, overwrite: Overwrite = False) -> None:
    """Build and attack two defenses of bundled digits. Then audit and protect synthetic ratings."""
    require_free_folder(output, overwrite)
    report = _defend(output, device)
    print("\nNow synthetic ratings, whose owners have a synthetic region.")
    _protect(output / "privacy")
    print("\nBack to the hardened defense of the digits.")
    print_report(report, output / "report")


def _defend(output: Path, device: str | None) -> "sw.Report":
    from shieldwall.report.sheets import png_bytes, to_picture

    train, test = sw.data.demo_digits()
    build = partial(sw.build, train, device=device, overwrite=True)
    athena = build(preset="athena-72", epochs=1, detector="none", output=output / "athena-72")

    digit = output / "digit.png"
    write_atomically(digit, png_bytes(to_picture(test.samples[-1].numpy() / 255)))
    print(f"\nThe 72 members vote on a {test.classes[test.labels[-1]]}:")
    predict(output / "athena-72", [digit], agreement=True, device=device)
    print()

    hardened = build(eps=EPS, time_budget=MINUTES, output=output / "hardened")
    rivals, report = {"the paper's ensemble": athena}, output / "report"
    return sw.evaluate(
        hardened, test, limit=SAMPLES, compare=rivals, output=report, overwrite=True, rerun="shieldwall demo"
    )


def _protect(output: Path) -> None:
    from pyarrow.csv import write_csv

    files = output / "synthetic-ratings.csv", output / "synthetic-users.csv"
    for table, path in zip(sw.privacy.synthetic_ratings(RATERS, ITEMS), files, strict=True):
        with replacing(path) as temporary:
            write_csv(table, temporary)
    audit = sw.privacy.audit(
        *files, "region", subject="the synthetic ratings", budgets=[1, 2, 10], mechanisms=["attriguard", "blurme"]
    )
    print_audit(audit, audit.save(output / "audit", overwrite=True))
    guard = sw.privacy.fit(*files, "region", budgets=[4])
    guard.save(output / "guard", overwrite=True)
    release = guard.release(files[0])
    release.save(output / "synthetic-protected.csv", overwrite=True)
    print_lines(release.notes)

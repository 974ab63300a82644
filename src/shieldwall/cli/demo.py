from functools import partial
from pathlib import Path

import shieldwall as sw
from shieldwall.cli.evaluate import print_report
from shieldwall.cli.options import Device, Output, Overwrite
from shieldwall.cli.predict import predict
from shieldwall.files import require_free_folder, write_atomically

EPS, SAMPLES = 0.3, 60


def demo(*, output: Output = Path("demo"), device: Device = None, overwrite: Overwrite = False) -> None:
    """Build the paper's 72-member defense and a hardened one on 4,000 bundled digits, then attack both."""
    from shieldwall.report.sheets import png_bytes, to_picture

    require_free_folder(output, overwrite)
    train, test = sw.data.demo_digits()
    build = partial(sw.build, train, device=device, overwrite=True)
    athena = build(preset="athena-72", epochs=2, detector="none", output=output / "athena-72")

    digit = output / "digit.png"
    write_atomically(digit, png_bytes(to_picture(test.samples[-1].numpy() / 255)))
    print(f"\nThe 72 members vote on a {test.classes[test.labels[-1]]}:")
    predict(output / "athena-72", [digit], agreement=True, device=device)
    print()

    hardened = build(eps=EPS, time_budget=0.75, output=output / "hardened")
    folder = output / "report"
    report = sw.evaluate(
        hardened,
        test,
        limit=SAMPLES,
        compare={"the paper's ensemble": athena},
        output=folder,
        overwrite=True,
        rerun="shieldwall demo",
    )
    print()
    print_report(report, folder)

"""The command line: parse, call, print. Commands import torch only when they run."""

import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from shieldwall.cli.attack import attack
from shieldwall.cli.build import build
from shieldwall.cli.demo import demo
from shieldwall.cli.evaluate import evaluate
from shieldwall.cli.info import info
from shieldwall.cli.listing import list_
from shieldwall.cli.predict import predict
from shieldwall.cli.privacy import privacy
from shieldwall.cli.reproduce import reproduce
from shieldwall.cli.select import select
from shieldwall.cli.serve import serve
from shieldwall.errors import InputError

USER_ERROR, INTERRUPTED = 2, 130

app = App(
    name="shieldwall",
    help="Build, attack and measure adversarial defenses.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
COMMANDS: list[Callable[..., object]] = [demo, build, predict, evaluate, attack, select, serve, info, list_]
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)
app.command(privacy)
app.command(reproduce)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (InputError, CycloptsError) as error:
        message = str(error)
    except BrokenPipeError:
        return 0
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except KeyboardInterrupt:
        print("Interrupted. A build or an evaluation resumes when you repeat the command.", file=sys.stderr)
        return INTERRUPTED
    print(f"error: {message}", file=sys.stderr)
    return USER_ERROR

"""The command line: parse, call, print. Commands import torch only when they run."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter, UnusedCliTokensError

from shieldwall.cli.attack import attack
from shieldwall.cli.build import build
from shieldwall.cli.demo import demo
from shieldwall.cli.evaluate import evaluate
from shieldwall.cli.info import info
from shieldwall.cli.listing import list_
from shieldwall.cli.predict import predict
from shieldwall.cli.printing import only_json, print_lines
from shieldwall.cli.privacy import privacy
from shieldwall.cli.reproduce import reproduce
from shieldwall.cli.select import select
from shieldwall.cli.serve import serve
from shieldwall.errors import InputError

USER_ERROR, INTERRUPTED = 2, 130

app = App(
    name="shieldwall", help="Build, attack and measure adversarial defenses.", default_parameter=Parameter(negative=())
)
COMMANDS: list[Callable[..., object]] = [demo, build, predict, evaluate, attack, select, serve, info, list_]
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)
app.command(privacy)
app.command(reproduce)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        command, given, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        with only_json() if given.kwargs.get("json") else nullcontext():
            return command(*given.args, **given.kwargs) or 0
    except InputError as error:
        message = str(error)
    except CycloptsError as error:
        message = _usage_mistake(error)
    except BrokenPipeError:
        return 0
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except KeyboardInterrupt:
        print("Interrupted. To resume build, evaluate or reproduce, repeat the command.", file=sys.stderr)
        return INTERRUPTED
    print_lines(f"error: {message}".splitlines(), sys.stderr)
    return USER_ERROR


def _usage_mistake(error: CycloptsError) -> str:
    command = " ".join(["shieldwall", *(error.command_chain or ())])
    match error:
        case UnusedCliTokensError(unused_tokens=list(words)):
            return (
                f"{command} does not expect {shlex.join(words)}. Quote a value that has spaces, and repeat an option "
                "for each of its values."
            )
        case MissingArgumentError(argument=argument) if argument:
            return f"{command} needs a value for {' or '.join(argument.names)}. See `{command} --help`."
    return str(error)

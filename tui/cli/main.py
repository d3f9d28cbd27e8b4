"""The `zluda-trace` command: it gathers the commands, and turns errors into one line and an exit status.

A command is a function with its own name in the file of that name. A file may instead hold a Typer `app`, for
a command with subcommands, and `SETTINGS`, the context settings of its command.
"""

import gc
import os
import sys
import traceback
from collections import Counter
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from zluda_trace.common.errors import UserError
from zluda_trace.common.system.signals import is_broken_pipe, prepare_command
from zluda_trace.tui.cli.output import complain
from zluda_trace.tui.statuses import BAD_INPUT, OUR_BUG

COMMANDS = (
    *("record", "replay", "diff", "explain", "step", "sanitize", "view", "info", "dump"),
    *("triage", "check", "extract", "bundle", "compile", "run", "doctor", "cache"),
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _Command(TyperCommand):
    """Refuses a second value for an option that takes one, where the parser would drop the first.

    It also notes the words after `--`, which the parser does not tell from the others.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["after_dashes"] = args[args.index("--") + 1 :] if "--" in args else None
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                ctx.fail(f"{max(option.opts, key=len)} takes one value, and is given {count} times")
        return super().parse_args(ctx, args)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"zluda-trace {version('zluda-trace')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Record a CUDA program, replay it on another GPU or the CPU, and find what goes wrong."""


for _name in COMMANDS:
    _module = import_module(f"{__package__}.{_name}")
    if hasattr(_module, "app"):
        app.add_typer(_module.app, name=_name)
        for _subcommand in _module.app.registered_commands:
            _subcommand.cls = _Command
    else:
        _settings = getattr(_module, "SETTINGS", None)
        app.command(_name, cls=_Command, context_settings=_settings)(getattr(_module, _name))


def main() -> None:
    gc.set_threshold(50_000)  # The default collects hundreds of times while libraries are imported.
    prepare_command()  # so that, however it is ended, drafts are removed and workers are ended
    try:
        app(prog_name="zluda-trace")
    except UserError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
    except OSError as error:
        if is_broken_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        complain("this is a bug in zluda-trace; please report it with the text above")
        sys.exit(OUR_BUG)
    finally:
        gc.freeze()  # or Python collects every object on its way out, which can take a second

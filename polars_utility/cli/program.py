"""The program that holds the commands, and how it ends."""

import contextlib
import gc
import importlib
import os
import sys
from typing import Any

import click
import polars as pl

from polars_utility.cli.messages import worded
from polars_utility.errors import UtilityError

_COMMANDS = ["decide", "evaluate", "inspect", "fit", "report", "predict"]


def _refuse_repeats(ctx: click.Context, args: list[str]) -> None:
    """Of two values for one option, click would take the last without a word."""
    *_, given = ctx.command.make_parser(ctx).parse_args(list(args))
    for option in given:
        if not isinstance(option, click.Option) or option.multiple:
            continue
        if given.count(option) > 1 and (option.secondary_opts or not option.is_flag):
            flags = "/".join([*option.opts, *option.secondary_opts])
            ctx.fail(f"{flags} is given more than once, and takes one value. Keep one.")


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Only the command that runs is imported, since start-up counts in a short job."""
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(
            f"polars_utility.cli.commands.{cmd_name}"
        ).command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(click.Context(command, ctx, name), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            sys.exit(1)  # The reader, such as `head`, has had enough.
        except (
            UtilityError,
            pl.exceptions.PolarsError,
            pl.exceptions.PanicException,
            OSError,
        ) as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            flags = {flag for option in command.params for flag in option.opts} if command else ()
            raise click.ClickException(worded(error, flags, ctx.meta.get("secrets"))) from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as a process."""
        # What has been imported is no garbage, and each search through it takes milliseconds.
        gc.freeze()
        try:
            return self.main(*args, **kwargs)
        except SystemExit as stop:
            if not stop.code:
                gc.freeze()
                raise
            # After a failed query, Polars' threads may still call Python. If the interpreter shuts
            # down under them, the process aborts. Every draft has been cleared up by now.
            for stream in sys.stdout, sys.stderr:
                with contextlib.suppress(OSError):
                    stream.flush()
            os._exit(int(stop.code))


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="polars-utility", prog_name="polars-utility")
def main() -> None:
    """Turn probabilities and forecasts into the best decisions."""

"""How a command meets its user: one-line errors, and no raw text from a peer."""

import itertools
import pkgutil
import sys
from typing import Any, NoReturn

import click

from rpcstack.events import printable
from rpcstack.protocol.address import Address


class StockCommand(click.Command):
    """Like TVM's commands, it takes any unambiguous beginning of one of TVM's flags.

    Our own flags must be spelt out, so that a new one cannot break anybody's script.
    """

    def __init__(self, *arguments: Any, stock_flags: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._stock_flags = ["--help", *stock_flags.split()]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (one for one in self.get_params(ctx) if isinstance(one, click.Option))
        takes_value = {flag: not option.is_flag for option in options for flag in option.opts}
        spelt, words = [], iter(args)
        for word in words:
            flag, equals, value = word.partition("=")
            if flag not in takes_value and flag.startswith("--") and flag != "--":
                flag = self._complete(flag)
            spelt.append(flag + equals + value)
            if takes_value.get(flag) and not equals:
                spelt += itertools.islice(words, 1)
        return super().parse_args(ctx, spelt)

    def _complete(self, start: str) -> str:
        flags = [flag for flag in self._stock_flags if flag.startswith(start)]
        if len(flags) > 1:
            raise click.UsageError(f"{start} is ambiguous: it could be {' or '.join(flags)}")
        return flags[0] if flags else start


class LazyGroup(click.Group):
    """Imports only the command that is run, which makes it start sooner and stay smaller."""

    def __init__(self, *arguments: Any, package: str, names: str, **options: Any) -> None:
        """Each command is in the package's module of the same name."""
        super().__init__(*arguments, **options)
        self._package = package
        self._names = names.split()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return self._names

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a name that is unknown, Click suggests one of the commands that it has.
        for name in [cmd_name] if cmd_name in self._names else self._names:
            self.add_command(pkgutil.resolve_name(f"{self._package}.{name}:{name}"))
        return super().get_command(ctx, cmd_name)


def run_command(command: click.Command) -> NoReturn:
    """Like Click's own main, but wrong use gets one line and not a usage text."""
    try:
        sys.exit(
            command.main(
                prog_name=command.name, standalone_mode=False, help_option_names=["-h", "--help"]
            )
        )
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        click.echo(f"{command.name}: {printable(error.format_message())}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)


def host_and_port(text: str) -> Address:
    """An option type. Click names it in the help, and reports its ValueError."""
    return Address.parse(text)


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value < float("inf"):
        raise ValueError(f"{text} is not a positive number of seconds")
    return value

"""What holds for the options of every command."""

import click
import pytest

from polars_utility.cli import main
from tests.cli.support import decisions, refusal

CONTEXT = click.Context(main)


@pytest.mark.parametrize("name", main.list_commands(CONTEXT))
def test_no_option_with_one_value_takes_a_second(name):
    for option in main.get_command(CONTEXT, name).params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            first, last = option.opts[0], option.opts[-1]
            assert f"{last} is given more than once" in refusal(f"{name} {first} 1 {last}=2")


@pytest.mark.parametrize(
    "options, message",
    [
        ("--header --no-header", "--header/--no-header is given more than once"),
        ("--storage-option a=1 --storage-option a=2", "each name once"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(options, message):
    assert message in refusal(f"decide in.csv --cost costs.csv -o out.csv {options}")


def test_lists_and_plain_flags_may_be_repeated():
    options = "--overwrite --overwrite --types id=text --types y=text"
    assert decisions(options) == ["pass", "flag", None]

import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
from click.testing import CliRunner

from polars_utility.cli import main

ROWS = "id,p_bad,amount,y\n007,0.05,1,ok\n008,0.5,1.5,bad\n009,,2,ok\n"


def invoke(line, stdin=None):
    return CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)


def run(line, stdin=None):
    """What a command that succeeds prints on standard output."""
    result = invoke(line, stdin)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(line, stdin=None):
    """The message of a command that fails. It must leave every file as it was."""

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    result = invoke(line, stdin)
    assert result.exit_code, result.output
    assert files() == before
    assert len(result.stderr.splitlines()) <= 4
    return result.stderr


def process(line, **settings):
    command = [sys.executable, "-m", "polars_utility", *shlex.split(line)]
    return subprocess.run(command, capture_output=True, check=False, **settings)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def decide(options="", content=None, table="costs.csv", source="in.csv"):
    if content is not None:
        write(source, content)
    run(f"decide {source} --cost {table} -o out.parquet {options}")
    return pl.read_parquet("out.parquet")


def decisions(*arguments, **settings):
    return decide(*arguments, **settings)["decision"].to_list()


def words(printed):
    return [line.split() for line in printed.splitlines()]


def storage_flags(bucket):
    return " ".join(f"--storage-option {name}={value}" for name, value in bucket.options.items())

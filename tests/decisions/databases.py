"""Real databases for the SQL tests. Each gives `run(frame, *expressions)`, as rows."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import polars as pl
import pytest


def _query(expressions):
    columns = ", ".join(f"{sql} AS c{i}" for i, sql in enumerate(expressions))
    return f"SELECT {columns} FROM given ORDER BY row_number_"


def _numbered(frame):
    return frame.with_row_index("row_number_").cast({"row_number_": pl.Int64})


@contextlib.contextmanager
def duckdb():
    with pytest.importorskip("duckdb").connect() as connection:

        def run(frame, *expressions):
            connection.register("given", _numbered(frame).to_arrow())
            return connection.execute(_query(expressions)).fetchall()

        yield run


@contextlib.contextmanager
def spark():
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    options = {
        "spark.ui.enabled": "false",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
    }
    builder = sql.SparkSession.builder.master("local[1]").config(map=options)
    with builder.getOrCreate() as session:

        def run(frame, *expressions):
            session.createDataFrame(_numbered(frame).to_arrow()).createOrReplaceTempView("given")
            return [tuple(row) for row in session.sql(_query(expressions)).collect()]

        yield run


def _postgres_type(dtype):
    if isinstance(dtype, pl.List | pl.Array):
        return f"{_postgres_type(dtype.inner)}[]"
    names = {pl.Float64: "float8", pl.Float32: "real", pl.Boolean: "boolean", pl.Date: "date"}
    names[pl.Decimal] = "numeric"
    return "bigint" if dtype.is_integer() else names.get(dtype.base_type(), "text")


@contextlib.contextmanager
def _postgres_server():
    """A throw-away server on loopback; gives the options to connect with."""
    on_path = [Path(found).resolve() for found in [shutil.which("initdb")] if found]
    programs = [*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not programs:
        pytest.skip("PostgreSQL is not installed")
    # PostgreSQL refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    password = secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        for path in [folder, Path(folder, "password")] if user else []:
            shutil.chown(path, user)

        def call(program, *arguments):
            command = [programs[0].with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        login = "-U", "tests", "-A", "scram-sha-256", "--pwfile", "password"
        call("initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        settings += " -c statement_timeout=60s"
        call("pg_ctl", "start", "-w", "-l", "log", "-o", settings)
        try:
            yield {"host": "127.0.0.1", "port": port, "user": "tests", "password": password}
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@contextlib.contextmanager
def postgres():
    psycopg = pytest.importorskip("psycopg")
    with (
        _postgres_server() as options,
        psycopg.connect(dbname="postgres", autocommit=True, **options) as connection,
    ):

        def run(frame, *expressions):
            frame = _numbered(frame)
            columns = ", ".join(
                '"{}" {}'.format(name.replace('"', '""'), _postgres_type(dtype))
                for name, dtype in frame.schema.items()
            )
            connection.execute(f"DROP TABLE IF EXISTS given; CREATE TABLE given ({columns})")
            with connection.cursor().copy("COPY given FROM STDIN") as copy:
                for row in frame.iter_rows():
                    copy.write_row(row)
            return connection.execute(_query(expressions)).fetchall()

        yield run


DATABASES = {"duckdb": duckdb, "postgres": postgres, "spark": spark}

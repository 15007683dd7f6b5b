"""Converts staged tables to Parquet files, using DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb

from ...projections.analytics.rows import columns
from .folder import TableFormat
from .staging import StagedTable

_SMALLEST_BUFFER = 1024 * 1024


def connect(**settings: str | int | bool) -> duckdb.DuckDBPyConnection:
    """Opens an in-memory DuckDB database that downloads no extensions and caches no files."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            **settings,
        }
    )
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


@contextmanager
def interruptible() -> Iterator[None]:
    """Restores the `KeyboardInterrupt` from Ctrl-C, which DuckDB wraps in a `RuntimeError`."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


@contextmanager
def parquet() -> Iterator[TableFormat]:
    """Provides the Parquet `TableFormat`, which can be used until the block ends."""
    with interruptible(), connect(threads=1, preserve_insertion_order=False) as connection:
        yield TableFormat("parquet", partial(_convert, connection))


@contextmanager
def staged_rows(staged: StagedTable) -> Iterator[str]:
    """Provides a query for the rows of a staged table, which can be run until the block ends."""
    types = ", ".join(f"'{each.name}': '{each.type}'" for each in columns(staged.table))
    # DuckDB may interpret a path as a glob pattern or a URL, so it is given file descriptors.
    with staged.path.open("rb") as source:
        try:
            yield f"""FROM read_json(
                '/dev/fd/{source.fileno()}', format = 'newline_delimited', columns = {{{types}}},
                maximum_object_size = {max(staged.longest, _SMALLEST_BUFFER)})"""
        except duckdb.IOException as error:
            raise OSError(str(error).rpartition(": ")[2]) from None


def _convert(connection: duckdb.DuckDBPyConnection, staged: StagedTable) -> Path:
    draft = staged.path.with_suffix(".draft")
    # On macOS, opening /dev/fd/N gives no more access than N has, so the sink can also be read.
    with staged_rows(staged) as rows, draft.open("w+b") as sink:
        connection.execute(
            f"""COPY ({rows}) TO '/dev/fd/{sink.fileno()}' (
                FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE_BYTES '16MB',
                USE_TMP_FILE false)"""
        )
    return draft

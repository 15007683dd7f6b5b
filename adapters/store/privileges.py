"""Keeps the owner and the grants of PostgreSQL tables that are made in an existing store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# The statements that give the table named first what the table named second has. A new table
# may have been given default privileges too, and keeps those.
_STATEMENTS = """
    SELECT concat('ALTER TABLE ', name, ' OWNER TO ', relowner::regrole), 0 AS place
    FROM model
    UNION ALL
    SELECT concat(
        'GRANT ', privilege_type, ' ON ', name, ' TO ',
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), 1
    FROM model, aclexplode(relacl)
    ORDER BY place"""
_SOURCE_TABLE = """
    WITH model AS (
        SELECT quote_ident(?) AS name, relowner, relacl FROM pg_class
        WHERE oid = coalesce(to_regclass(?), to_regclass(?)))"""


@contextmanager
def keeping_privileges(
    execute: Callable[[str, Sequence[Any]], list[Any]], tables: Sequence[str], like: str
) -> Iterator[None]:
    """Gives each table the privileges that it had before the block, or else those of `like`."""
    statements = [
        statement
        for table in tables
        for statement, _ in execute(_SOURCE_TABLE + _STATEMENTS, (table, table, like))
    ]
    yield
    for statement in statements:
        execute(statement, ())

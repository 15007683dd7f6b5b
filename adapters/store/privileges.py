"""Preserves the owner and grants of PostgreSQL tables when a rebuild or upgrade creates them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# This query generates the statements that give a new table the owner and grants of `model`. If the
# new table also received default privileges, it keeps them.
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
# Defines `model` for the query above. The parameters are the name of the new table, the table to
# copy from, and the table to copy from if that one does not exist.
_SOURCE_TABLE = """
    WITH model AS (
        SELECT quote_ident(?) AS name, relowner, relacl FROM pg_class
        WHERE oid = coalesce(to_regclass(?), to_regclass(?)))"""


@contextmanager
def keeping_privileges(
    execute: Callable[[str, Sequence[Any]], list[Any]], tables: Sequence[str], like: str
) -> Iterator[None]:
    """Restores the owner and grants of each table after a `with` block has recreated it.

    A table that did not exist before the block gets the owner and grants of the table `like`.
    """
    statements = [
        statement
        for table in tables
        for statement, _ in execute(_SOURCE_TABLE + _STATEMENTS, (table, table, like))
    ]
    yield
    for statement in statements:
        execute(statement, ())

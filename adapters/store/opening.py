"""Opens the store that a path or a URL names."""

import logging
import re
from contextlib import closing
from pathlib import Path
from typing import cast

from ...domain.errors import Forbidden, InvalidInput, requiring_extra
from ..config.default_store import store_file
from .database import Access, Database
from .migrations import Upgrade
from .sql import SqlStore
from .sqlite import Sqlite

log = logging.getLogger("retinue.store")


def open_store(location: str | Path, access: Access, *, separate_reads: bool = False) -> SqlStore:
    """Opens the store at a path, at ":memory:" or at a postgresql:// URL.

    A missing store is created only if `access` is "create". A store that is opened for writing is
    upgraded first. A store that is opened for reading is not changed.
    """
    store = _store_on(connect(location, access))
    try:
        if access != "read" and (upgrade := _upgrade(store)).changed:
            log.warning("%s", upgrade.describe(store.database.name))
        if separate_reads:
            store.separate_reads()
    except BaseException:
        store.close()
        raise
    return store


def _store_on(database: Database) -> SqlStore:
    if isinstance(database, Sqlite):
        return SqlStore(database)
    from .postgres import Postgres
    from .postgres_store import PostgresStore

    return PostgresStore(cast(Postgres, database))


def migrate_store(location: str | Path) -> tuple[str, Upgrade]:
    """Upgrades a store. Returns the store's name, without any password, and what was done."""
    with closing(SqlStore(connect(location, "write"))) as store:
        return store.database.name, _upgrade(store)


def _upgrade(store: SqlStore) -> Upgrade:
    """Upgrades a store, and explains what to do if this database role is not allowed to."""
    try:
        return store.upgrade()
    except Forbidden as error:
        raise Forbidden(
            f"{error}. This Retinue must upgrade the store before it writes, and this role may not;"
            " run `retinue migrate` as the owner of the tables"
        ) from None


def connect(location: str | Path, access: Access) -> Database:
    """Connects to the database of a store, and does not upgrade the store."""
    if not isinstance(location, str | Path) or not str(location).strip():
        raise InvalidInput('the store must be a path, ":memory:" or a postgresql:// URL')
    scheme, is_url, _ = str(location).partition("://")
    if not is_url and re.search(r"(?:^|\s)(?:host|dbname|password)=", scheme):
        raise InvalidInput("write a PostgreSQL store as a postgresql:// URL, not as key=value")
    # A malformed URL may contain a password, so it must not be used as a path or be shown.
    if re.match(r"(?i)\s*postgres(?:ql)?:(?!//)", str(location)):
        raise InvalidInput("the store's URL is malformed; it starts with postgresql://")
    if not is_url:
        return Sqlite(str(store_file(location, access)), access)
    if scheme not in ("postgresql", "postgres"):
        raise InvalidInput(
            f"a store cannot be a {scheme}:// URL; give a path or a postgresql:// URL"
        )
    with requiring_extra("postgres", "PostgreSQL"):
        from .postgres import Postgres
    return Postgres(str(location), access)

"""A store that reads its log in pages of a bounded size in bytes, and reports how far it is."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from ...domain.events.codec import Row
from ...projections.audit.verify import BEFORE_ANY_POSITION
from ...projections.tables import PAGE
from .database import Database
from .sql import SqlStore

PAGE_BYTES = 4_000_000


class PagedStore(SqlStore):
    """A `SqlStore` whose `log` returns at most `PAGE_BYTES` of events, or one larger event.

    A short page therefore does not mean that the log has ended. `log_rows` allows for that, and so
    do `rebuild` and `verify`, which use it. `on_page` gets the last position of each page.
    """

    def __init__(self, database: Database, on_page: Callable[[int], None]) -> None:
        super().__init__(database)
        self._on_page = on_page

    def log(self, after: int, limit: int, types: Sequence[str] = ()) -> list[Row]:
        table, position = self.database.events_table, self.database.position_column
        # Neither database reads a value to find its length.
        sizes = self.database.execute(
            f"SELECT length(state) FROM {table} WHERE {position} >= ? ORDER BY {position} LIMIT ?",
            (after + 1, limit),
        )
        fitting = sum(total <= PAGE_BYTES for total in accumulate(size for (size,) in sizes))
        if rows := super().log(after, max(fitting, 1), types):
            self._on_page(rows[-1].position)
        return rows

    def pages(
        self, after: int = BEFORE_ANY_POSITION, check: Callable[[], None] = lambda: None
    ) -> Iterator[list[Row]]:
        """Yields the pages of the log after a position.

        Each page has its own read transaction, which first calls `check`. No transaction is open
        while the caller handles a page, so the caller may take any time.
        """
        while True:
            with self.database.transaction(write=False):
                check()
                rows = self.log(after, PAGE)
            if not rows:
                return
            yield rows
            after = rows[-1].position

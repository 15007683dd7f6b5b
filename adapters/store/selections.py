"""Builds the SQL that selects rows of the directory, so that a query costs about what it finds."""

from collections.abc import Iterator

from ...projections.tables import EntryRow, RootSelection, Selection, due_text
from .database import Database, Sql

ENTRY_COLUMNS = ", ".join(EntryRow._fields)
# Ids and paths are hexadecimal, and this letter sorts after every hexadecimal digit. The values
# that start with a prefix are therefore those from `prefix` up to `prefix + PAST_HEX`.
PAST_HEX = "g"
# To choose an index for a listing of roots, at most this many rows of each index are counted.
ROWS_COUNTED = 5_000
_AWAKE: Sql = "owner IS NOT NULL", []


def entries_query(selection: Selection) -> Sql:
    if not selection.live:
        return _page_query(selection)
    # Awake runs and resting runs have separate indexes, so that no sweep reads the resting ones.
    awake, first = _page_query(selection, _AWAKE)
    resting, second = _page_query(selection, ("due IS NOT NULL", []))
    query = (
        f"SELECT * FROM ({awake}) awake UNION ALL SELECT * FROM ({resting}) resting"
        " ORDER BY path LIMIT ?"
    )
    return query, [*first, *second, selection.limit]


def _page_query(selection: Selection, *more: Sql) -> Sql:
    conditions, values = _all_of(*_conditions(selection), *more)
    # A name, id or due time matches few rows, so it is cheap to sort the matches. Ordering by
    # the expression `path || ''` stops the database from choosing the index on `path` instead.
    is_due = selection.due_by is not None and selection.within is None
    is_few = selection.name or selection.id_prefix or selection.ids or is_due
    order = "path || ''" if is_few else "path"
    order = "queue" if selection.queue_of else "due" if selection.soonest_first else order
    query = (
        f"SELECT {ENTRY_COLUMNS} FROM retinue_agents WHERE {conditions} ORDER BY {order} LIMIT ?"
    )
    return query, [*values, selection.limit]


def roots_query(database: Database, selection: RootSelection) -> Sql:
    """The query for a page of roots, which starts from the condition that the fewest roots meet.

    If many roots meet every condition, the query reads them in order, and stops at the page's end.
    """
    pairs, has_times = list(selection.metadata), selection.updated_since or selection.updated_before
    counts = {}
    if len(pairs) > 1 or has_times:
        counts = {
            pair: _count(database, "retinue_root_metadata", ("pair = ?", [pair])) for pair in pairs
        }
        pairs.sort(key=counts.__getitem__)
    fewest = min(counts.values(), default=ROWS_COUNTED)
    if has_times and _count(database, "retinue_agents", *_times("updated", selection)) < fewest:
        source, order, first = "retinue_agents", "path || ''", _times("updated", selection)
    elif pairs:
        # CROSS JOIN makes SQLite start from the first table.
        source, order = "retinue_root_metadata CROSS JOIN retinue_agents", "root_path"
        first = [("pair = ? AND path = root_path", [pairs.pop(0)])]
        first += _times("updated || ''", selection)
    else:
        source, order = "retinue_agents", "path"
        first = [("parent = ''", []), *_times("updated || ''", selection)]
    bounds: list[Sql] = [(f"{order} > ?", [selection.after])]
    if selection.updated_before:  # A root's path starts with the time of its first event.
        digits = "".join(filter(str.isdigit, selection.updated_before))
        bounds.append((f"{order} < ?", [digits + PAST_HEX]))
    has_pair = (
        "EXISTS (SELECT 1 FROM retinue_root_metadata other"
        " WHERE other.pair = ? AND other.root_path = path)"
    )
    conditions, values = _all_of(*first, *bounds, *((has_pair, [pair]) for pair in pairs))
    query = f"SELECT {ENTRY_COLUMNS} FROM {source} WHERE {conditions} ORDER BY {order} LIMIT ?"
    return query, [*values, selection.limit]


def _times(column: str, selection: RootSelection) -> list[Sql]:
    """The conditions on the time. An expression as the `column` keeps its index from being used."""
    bounds = {">=": selection.updated_since, "<": selection.updated_before}
    return [(f"{column} {sign} ?", [time]) for sign, time in bounds.items() if time]


def _count(database: Database, table: str, *all_conditions: Sql) -> int:
    conditions, values = _all_of(*all_conditions)
    matches = f"SELECT 1 FROM {table} WHERE {conditions} LIMIT {ROWS_COUNTED}"
    return int(database.execute(f"SELECT count(*) FROM ({matches}) matches", values)[0][0])


def _all_of(*conditions: Sql) -> Sql:
    values = [value for _, parameters in conditions for value in parameters]
    return " AND ".join(text for text, _ in conditions) or "1 = 1", values


def _conditions(selection: Selection) -> Iterator[Sql]:
    """Yields the SQL conditions for a selection, each with its parameters."""
    if selection.parent is not None:
        yield "parent = ?", [selection.parent]
    if selection.after:
        yield "path > ?", [selection.after]
    elif selection.within is not None:
        yield "path >= ?", [selection.within]
    if selection.within is not None:
        yield "path < ?", [selection.within + PAST_HEX]
    if selection.name is not None:
        yield "name = ?", [selection.name]
    if selection.id_prefix is not None:
        yield "id >= ? AND id < ?", [selection.id_prefix, selection.id_prefix + PAST_HEX]
    if selection.ids:
        yield f"id IN ({', '.join('?' * len(selection.ids))})", selection.ids
    if selection.awake:
        yield _AWAKE
    if selection.due_by is not None:
        yield "due <= ?", [due_text(int(selection.due_by * 1000))]
    if selection.awaiting_answer:
        yield "questions = 1", []
    if selection.continuable:
        yield "continuable = 1", []
    if selection.awaiting_approval:
        yield "asks = 1", []
    if selection.queue_of:
        yield "queue > ? AND queue < ?", [selection.queue_of, selection.queue_of + PAST_HEX]
    if selection.not_in_a_queue:
        yield "queue IS NULL", []
    if engines := sorted(selection.not_owned_by):
        yield f"owner NOT IN ({', '.join('?' * len(engines))})", engines

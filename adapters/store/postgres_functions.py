"""The functions that a PostgreSQL store keeps on its server."""

from .listening import CHANNEL

# A transaction waits this long for a tree's lock, and then goes on without that tree.
TREE_WAIT = "200ms"


def lock_key(purpose: str) -> str:
    """SQL for the key of one of the store's advisory locks."""
    return f"hashtext('{purpose}'), hashtext(current_schema())"


# The trigger function that announces new events on two channels. Engines listen on the first
# channel. The eventsourcing library listens on the second, which has the table's name.
_ANNOUNCE = f"""
    CREATE OR REPLACE FUNCTION retinue_announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_notify('{CHANNEL}', TG_TABLE_SCHEMA || ' ' || max(notification_id)) FROM added;
        PERFORM pg_notify(TG_TABLE_NAME, '');
        RETURN NULL; END $$"""

# Takes locks as a `LockRequest` describes, and says for each whether it was taken. A tree's lock is
# the row lock on its root's entry, so there is no limit to their number. A name has no row before
# its root exists, and so has an advisory lock. The order is the same in every transaction, and only
# a transaction without any such lock waits, so there is no deadlock. The first wait that times out
# is the last.
_LOCK_TREES = f"""
    CREATE OR REPLACE FUNCTION retinue_lock_trees(
        agents text[], names text[], waits boolean, stalled text[]
    ) RETURNS TABLE (lock_name text, is_taken boolean)
    LANGUAGE plpgsql SET lock_timeout = '{TREE_WAIT}' AS $$
    DECLARE is_name boolean; store integer := hashtext(current_schema());
    BEGIN
        FOR is_name, lock_name IN
            SELECT true, 'name ' || unnest(names)
            UNION SELECT false, root FROM retinue_agents WHERE id = ANY(agents)
            UNION SELECT false, id FROM retinue_agents WHERE name = ANY(names) AND parent = ''
            ORDER BY 1, 2
        LOOP
            IF is_name THEN
                is_taken := pg_try_advisory_xact_lock(store, hashtext(lock_name));
            ELSE
                PERFORM FROM retinue_agents WHERE id = lock_name FOR NO KEY UPDATE SKIP LOCKED;
                is_taken := FOUND;
            END IF;
            IF NOT is_taken AND waits AND lock_name <> ALL(stalled) THEN
                BEGIN
                    IF is_name THEN
                        PERFORM pg_advisory_xact_lock(store, hashtext(lock_name));
                    ELSE
                        PERFORM FROM retinue_agents WHERE id = lock_name FOR NO KEY UPDATE;
                    END IF;
                    is_taken := true;
                EXCEPTION WHEN lock_not_available THEN
                    waits := false;
                END;
            END IF;
            RETURN NEXT;
        END LOOP;
    END $$"""

# Takes the lock that keeps positions in the order of the commits, and appends the events above the
# log's last position. Returns by how many positions that has moved them.
_APPEND = f"""
    CREATE OR REPLACE FUNCTION retinue_append(
        positions bigint[], streams text[], versions bigint[], topics text[], states bytea[]
    ) RETURNS bigint LANGUAGE plpgsql AS $$
    DECLARE moved_up bigint;
    BEGIN
        PERFORM pg_advisory_xact_lock({lock_key("retinue log")});
        SELECT greatest(max(notification_id) + 1 - positions[1], 0) INTO moved_up
        FROM retinue_events;
        INSERT INTO retinue_events
            (notification_id, originator_id, originator_version, topic, state)
        SELECT place + moved_up, stream, version, topic, state
        FROM unnest(positions, streams, versions, topics, states)
            AS given (place, stream, version, topic, state);
        RETURN moved_up;
    END $$"""

FUNCTIONS = (_ANNOUNCE, _LOCK_TREES, _APPEND)

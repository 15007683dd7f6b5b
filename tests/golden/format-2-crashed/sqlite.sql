CREATE TABLE stored_events (
        originator_id TEXT NOT NULL, originator_version INTEGER NOT NULL, topic TEXT NOT NULL,
        state BLOB NOT NULL, rowid INTEGER PRIMARY KEY AUTOINCREMENT CHECK (rowid > 0),
        UNIQUE (originator_id, originator_version));
CREATE TABLE retinue_scrubbing (blanked INTEGER NOT NULL, scrubbed INTEGER NOT NULL);
CREATE TABLE retinue_format (version INTEGER NOT NULL);
CREATE TABLE retinue_projections (version TEXT NOT NULL);
CREATE TABLE retinue_model_limits (
    name TEXT PRIMARY KEY, state BLOB NOT NULL, expires DOUBLE PRECISION NOT NULL);
CREATE TABLE retinue_move (
    id TEXT NOT NULL, state TEXT NOT NULL, other TEXT NOT NULL);
CREATE TABLE retinue_engines (
        id TEXT PRIMARY KEY, host TEXT NOT NULL, pid BIGINT NOT NULL,
        started DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL);
CREATE TABLE retinue_agents (
        id TEXT PRIMARY KEY, root TEXT NOT NULL, parent TEXT NOT NULL, path TEXT NOT NULL,
        name TEXT NOT NULL, owner TEXT, due TEXT, continuable INTEGER NOT NULL,
        asks INTEGER NOT NULL, questions INTEGER NOT NULL, queue TEXT, updated TEXT,
        state BLOB NOT NULL);
CREATE TABLE retinue_root_metadata (
        pair TEXT, root_path TEXT, PRIMARY KEY (pair, root_path));
CREATE TABLE retinue_bookmarks (
        stream TEXT, name TEXT, version BIGINT NOT NULL, PRIMARY KEY (stream, name));
CREATE TABLE retinue_snapshots (stream TEXT PRIMARY KEY, state BLOB NOT NULL);
CREATE INDEX retinue_agents_path ON retinue_agents (path);
CREATE INDEX retinue_agents_children ON retinue_agents (parent, path);
CREATE INDEX retinue_agents_name ON retinue_agents (name, parent);
CREATE INDEX retinue_agents_live ON retinue_agents (path) WHERE owner IS NOT NULL;
CREATE INDEX retinue_agents_asking ON retinue_agents (path) WHERE asks = 1;
CREATE INDEX retinue_agents_questions ON retinue_agents (path) WHERE questions = 1;
CREATE INDEX retinue_agents_resting ON retinue_agents (path) WHERE due IS NOT NULL;
CREATE INDEX retinue_agents_due ON retinue_agents (due) WHERE due IS NOT NULL;
CREATE INDEX retinue_agents_queued ON retinue_agents (queue) WHERE queue IS NOT NULL;
CREATE INDEX retinue_agents_continuable ON retinue_agents (path) WHERE continuable = 1;
CREATE INDEX retinue_agents_continuable_children ON retinue_agents (parent, path)
        WHERE continuable = 1;
CREATE INDEX retinue_agents_updated ON retinue_agents (updated) WHERE updated IS NOT NULL;
CREATE INDEX retinue_root_metadata_of ON retinue_root_metadata (root_path);
CREATE TRIGGER retinue_no_update BEFORE UPDATE ON stored_events WHEN NOT (
        (NEW.rowid, NEW.originator_id, NEW.originator_version, NEW.topic)
            = (OLD.rowid, OLD.originator_id, OLD.originator_version, OLD.topic)
        AND substr(NEW.state, -78, 12) IS x'222c22657261736564223a22'
        AND hex(substr(NEW.state, 1, length(NEW.state) - 78)) = hex(substr(
            CAST(OLD.state AS BLOB), 1, length(NEW.state) - 78))) BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
CREATE TRIGGER retinue_blanked AFTER UPDATE ON stored_events
        BEGIN UPDATE retinue_scrubbing SET blanked = blanked + 1; END;
CREATE TRIGGER retinue_no_delete BEFORE DELETE ON stored_events BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
CREATE TRIGGER retinue_no_replace BEFORE INSERT ON stored_events
        WHEN EXISTS (SELECT 1 FROM stored_events WHERE rowid = NEW.rowid) OR EXISTS (
            SELECT 1 FROM stored_events WHERE originator_id = NEW.originator_id
            AND originator_version = NEW.originator_version) BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;

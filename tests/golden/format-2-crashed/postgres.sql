CREATE FUNCTION public.retinue_announce() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN
        PERFORM pg_notify('retinue', TG_TABLE_SCHEMA || ' ' || max(notification_id)) FROM added;
        PERFORM pg_notify(TG_TABLE_NAME, '');
        RETURN NULL; END $$;
CREATE FUNCTION public.retinue_append(positions bigint[], streams text[], versions bigint[], topics text[], states bytea[]) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
    DECLARE moved_up bigint;
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('retinue log'), hashtext(current_schema()));
        SELECT greatest(max(notification_id) + 1 - positions[1], 0) INTO moved_up
        FROM retinue_events;
        INSERT INTO retinue_events
            (notification_id, originator_id, originator_version, topic, state)
        SELECT place + moved_up, stream, version, topic, state
        FROM unnest(positions, streams, versions, topics, states)
            AS given (place, stream, version, topic, state);
        RETURN moved_up;
    END $$;
CREATE FUNCTION public.retinue_lock_trees(agents text[], names text[], waits boolean, stalled text[]) RETURNS TABLE(lock_name text, is_taken boolean)
    LANGUAGE plpgsql
    SET lock_timeout TO '200ms'
    AS $$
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
    END $$;
CREATE FUNCTION public.retinue_refuse() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN RAISE EXCEPTION 'events are append-only'; END $$;
CREATE TABLE public.retinue_agents (
    id text NOT NULL COLLATE pg_catalog."C",
    root text NOT NULL COLLATE pg_catalog."C",
    parent text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    due text COLLATE pg_catalog."C",
    continuable integer NOT NULL,
    asks integer NOT NULL,
    questions integer NOT NULL,
    queue text COLLATE pg_catalog."C",
    updated text COLLATE pg_catalog."C",
    state bytea NOT NULL
);
ALTER TABLE ONLY public.retinue_agents ALTER COLUMN state SET STATISTICS 0;
CREATE TABLE public.retinue_bookmarks (
    stream text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL
);
CREATE TABLE public.retinue_engines (
    id text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL COLLATE pg_catalog."C",
    pid bigint NOT NULL,
    started double precision NOT NULL,
    expires double precision NOT NULL
);
CREATE TABLE public.retinue_events (
    originator_id text NOT NULL COLLATE pg_catalog."C",
    originator_version bigint NOT NULL,
    topic text NOT NULL,
    state bytea NOT NULL,
    notification_id bigint NOT NULL,
    CONSTRAINT retinue_events_notification_id_check CHECK ((notification_id > 0))
);
ALTER TABLE ONLY public.retinue_events ALTER COLUMN state SET STATISTICS 0;
CREATE TABLE public.retinue_format (
    version integer NOT NULL
);
CREATE TABLE public.retinue_model_limits (
    name text NOT NULL COLLATE pg_catalog."C",
    state bytea NOT NULL,
    expires double precision NOT NULL
);
CREATE TABLE public.retinue_move (
    id text NOT NULL,
    state text NOT NULL,
    other text NOT NULL
);
CREATE TABLE public.retinue_projections (
    version text NOT NULL
);
CREATE TABLE public.retinue_root_metadata (
    pair text NOT NULL COLLATE pg_catalog."C",
    root_path text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.retinue_snapshots (
    stream text NOT NULL COLLATE pg_catalog."C",
    state bytea NOT NULL
);
ALTER TABLE ONLY public.retinue_snapshots ALTER COLUMN state SET STATISTICS 0;
ALTER TABLE ONLY public.retinue_agents
    ADD CONSTRAINT retinue_agents_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.retinue_bookmarks
    ADD CONSTRAINT retinue_bookmarks_pkey PRIMARY KEY (stream, name);
ALTER TABLE ONLY public.retinue_engines
    ADD CONSTRAINT retinue_engines_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.retinue_events
    ADD CONSTRAINT retinue_events_notification_id_key UNIQUE (notification_id);
ALTER TABLE ONLY public.retinue_events
    ADD CONSTRAINT retinue_events_pkey PRIMARY KEY (originator_id, originator_version);
ALTER TABLE ONLY public.retinue_model_limits
    ADD CONSTRAINT retinue_model_limits_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.retinue_root_metadata
    ADD CONSTRAINT retinue_root_metadata_pkey PRIMARY KEY (pair, root_path);
ALTER TABLE ONLY public.retinue_snapshots
    ADD CONSTRAINT retinue_snapshots_pkey PRIMARY KEY (stream);
CREATE INDEX retinue_agents_asking ON public.retinue_agents USING btree (path) WHERE (asks = 1);
CREATE INDEX retinue_agents_children ON public.retinue_agents USING btree (parent, path);
CREATE INDEX retinue_agents_continuable ON public.retinue_agents USING btree (path) WHERE (continuable = 1);
CREATE INDEX retinue_agents_continuable_children ON public.retinue_agents USING btree (parent, path) WHERE (continuable = 1);
CREATE INDEX retinue_agents_due ON public.retinue_agents USING btree (due) WHERE (due IS NOT NULL);
CREATE INDEX retinue_agents_live ON public.retinue_agents USING btree (path) WHERE (owner IS NOT NULL);
CREATE INDEX retinue_agents_name ON public.retinue_agents USING btree (name, parent);
CREATE INDEX retinue_agents_path ON public.retinue_agents USING btree (path);
CREATE INDEX retinue_agents_questions ON public.retinue_agents USING btree (path) WHERE (questions = 1);
CREATE INDEX retinue_agents_queued ON public.retinue_agents USING btree (queue) WHERE (queue IS NOT NULL);
CREATE INDEX retinue_agents_resting ON public.retinue_agents USING btree (path) WHERE (due IS NOT NULL);
CREATE INDEX retinue_agents_updated ON public.retinue_agents USING btree (updated) WHERE (updated IS NOT NULL);
CREATE INDEX retinue_root_metadata_of ON public.retinue_root_metadata USING btree (root_path);
CREATE TRIGGER retinue_announce AFTER INSERT ON public.retinue_events REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION public.retinue_announce();
CREATE TRIGGER retinue_append_only BEFORE DELETE OR TRUNCATE ON public.retinue_events FOR EACH STATEMENT EXECUTE FUNCTION public.retinue_refuse();
CREATE TRIGGER retinue_no_update BEFORE UPDATE ON public.retinue_events FOR EACH ROW WHEN ((NOT (((new.notification_id = old.notification_id) AND (new.originator_id = old.originator_id) AND (new.originator_version = old.originator_version) AND (new.topic = old.topic)) AND (substr(new.state, 1, GREATEST((length(new.state) - 66), 0)) = (substr(old.state, 1, GREATEST((length(new.state) - 78), 0)) || decode('222c22657261736564223a22'::text, 'hex'::text)))))) EXECUTE FUNCTION public.retinue_refuse();

-- Minutes are counted from 1970, in UTC. `kind` is 'site', 'gate' or 'key'.
-- Every write adds to what is there, so two processes may share the file.

CREATE TABLE usage (
    minute         INTEGER NOT NULL,
    kind           TEXT    NOT NULL,
    name           TEXT    NOT NULL,
    requests       INTEGER NOT NULL,
    bytes_in       INTEGER NOT NULL,
    bytes_out      INTEGER NOT NULL,
    origin_bytes   INTEGER NOT NULL,
    cache_hits     INTEGER NOT NULL,
    cache_stale    INTEGER NOT NULL,
    cache_misses   INTEGER NOT NULL,
    cache_bypasses INTEGER NOT NULL,
    stream_micros  INTEGER NOT NULL,
    -- On a centre, the serial of the edge that counted it.
    node           INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (minute, kind, name, node)
) STRICT, WITHOUT ROWID;

-- `figures` is an Activity, as protobuf.
CREATE TABLE activity (
    minute  INTEGER NOT NULL,
    kind    TEXT    NOT NULL,
    name    TEXT    NOT NULL,
    figures BLOB    NOT NULL,
    PRIMARY KEY (minute, kind, name)
) STRICT;

-- `busy_micros` is the mean over the engine's threads. `saturated_micros` is the time for which
-- they were over 95% busy.
CREATE TABLE engine (
    minute           INTEGER PRIMARY KEY,
    busy_micros      INTEGER NOT NULL,
    saturated_micros INTEGER NOT NULL
) STRICT;

-- What an origin did with responses that it was asked to compress.
CREATE TABLE compression (
    minute     INTEGER NOT NULL,
    route      TEXT    NOT NULL,
    compressed INTEGER NOT NULL,
    plain      INTEGER NOT NULL,
    PRIMARY KEY (minute, route)
) STRICT, WITHOUT ROWID;

-- `why` is 'failed', 'slow' or 'gate', and `trace` a Trace, as JSON.
CREATE TABLE traces (
    trace_id       BLOB    NOT NULL,
    span_id        INTEGER NOT NULL,
    why            TEXT    NOT NULL,
    started_micros INTEGER NOT NULL,
    site           TEXT    NOT NULL,
    gate           TEXT,
    trace          TEXT    NOT NULL,
    PRIMARY KEY (trace_id, span_id)
) STRICT;

CREATE INDEX traces_by_age ON traces (why, started_micros);

-- A telemetry.db of format 1, which every later release must open. Never edit it.
PRAGMA application_id = 0x4d4e5354;
PRAGMA user_version = 1;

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
    node           INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (minute, kind, name, node)
) STRICT, WITHOUT ROWID;

CREATE TABLE activity (
    minute  INTEGER NOT NULL,
    kind    TEXT    NOT NULL,
    name    TEXT    NOT NULL,
    figures BLOB    NOT NULL,
    PRIMARY KEY (minute, kind, name)
) STRICT;

CREATE TABLE engine (
    minute           INTEGER PRIMARY KEY,
    busy_micros      INTEGER NOT NULL,
    saturated_micros INTEGER NOT NULL
) STRICT;

CREATE TABLE compression (
    minute     INTEGER NOT NULL,
    route      TEXT    NOT NULL,
    compressed INTEGER NOT NULL,
    plain      INTEGER NOT NULL,
    PRIMARY KEY (minute, route)
) STRICT, WITHOUT ROWID;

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

INSERT INTO usage VALUES (29969300, 'gate', '东门', 1, 2, 3, 4, 5, 6, 7, 8, 9000000, 0);
INSERT INTO engine VALUES (29969300, 5000000, 4000000);
INSERT INTO compression VALUES (29969300, 'a.test/', 2, 30);
INSERT INTO activity VALUES (29969300, 'gate', '东门',
    x'0a0f0a02c50212010218e0890320b8c6011212080d120e0a02a202120102188c8d0120d046180122110a0d616c6c6f77206d61746368656410022a0d0a02f00112010118a01f20a01f3200380c4001480d');
INSERT INTO traces VALUES (x'4bf92f3577b34da6a3ce929d0e0e4736', 1, 'slow', 1798158000000000, 'a.test', NULL, '{
    "started_at": "2026-12-25T00:20:00Z", "trace_id": "4bf92f3577b34da6a3ce929d0e0e4736",
    "span_id": "0000000000000001", "site": "a.test", "client": "192.0.2.1", "protocol": "HTTP/3",
    "method": "GET", "host": "a.test", "path": "/", "status": 200, "outcome": "completed",
    "bytes_in": 0, "bytes_out": 5, "latency_ms": 900.0, "duration_ms": 900.0, "slowest": "origin_wait",
    "stages": [{"name": "origin_wait", "start_ms": 0.1, "duration_ms": 899.0}]
}');

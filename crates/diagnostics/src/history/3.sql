-- Requests to models. `key` is empty for those without one. The counts are a TokenCounts.
CREATE TABLE generations (
    minute              INTEGER NOT NULL,
    site                TEXT    NOT NULL,
    key                 TEXT    NOT NULL,
    model               TEXT    NOT NULL,
    origin              TEXT    NOT NULL,
    node                INTEGER NOT NULL,
    input               INTEGER NOT NULL,
    output              INTEGER NOT NULL,
    cached              INTEGER NOT NULL,
    cache_write         INTEGER NOT NULL,
    estimated           INTEGER NOT NULL,
    completed           INTEGER NOT NULL,
    cancelled           INTEGER NOT NULL,
    failed              INTEGER NOT NULL,
    resumed             INTEGER NOT NULL,
    failed_over         INTEGER NOT NULL,
    first_tokens        INTEGER NOT NULL,
    first_token_micros  INTEGER NOT NULL,
    timed_output        INTEGER NOT NULL,
    timed_output_micros INTEGER NOT NULL,
    PRIMARY KEY (minute, site, key, model, origin, node)
) STRICT, WITHOUT ROWID;

-- What budgets are checked against. `period` is a day or a month in UTC, as 2026-12-31 or 2026-12.
-- `node` is 0 for this node. On a centre it may name an edge; on an edge, -1 is the rest of the fleet.
CREATE TABLE spending (
    period TEXT    NOT NULL,
    key    TEXT    NOT NULL,
    node   INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    PRIMARY KEY (period, key, node)
) STRICT, WITHOUT ROWID;

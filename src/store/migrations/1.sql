-- Times are milliseconds since 1970, UTC. "Sealed" is the form that keys.rs describes.

-- Keys of the store as a whole, sealed under the master key.
CREATE TABLE store_keys (
    name   TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

-- One key per person, sealed under the master key. Rows are only appended or overwritten at the
-- same length, so SQLite never moves one, and overwriting it destroys the only copy.
CREATE TABLE person_keys (
    slot   INTEGER PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE people (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    key     BLOB NOT NULL UNIQUE,
    -- A keyed hash of the operator's id for the person.
    lookup  BLOB NOT NULL UNIQUE,
    slot    INTEGER NOT NULL REFERENCES person_keys,
    -- JSON, sealed under the person's key.
    profile BLOB NOT NULL
) STRICT;

CREATE TABLE photos (
    key      BLOB PRIMARY KEY,
    person   BLOB NOT NULL REFERENCES people (key) ON DELETE CASCADE,
    -- The number of the change that added it.
    change   INTEGER NOT NULL,
    added_at INTEGER NOT NULL,
    -- A JPEG, sealed under the person's key.
    crop     BLOB NOT NULL
) STRICT;
CREATE INDEX photos_by_person ON photos (person, change);

CREATE TABLE templates (
    photo  BLOB NOT NULL REFERENCES photos ON DELETE CASCADE,
    model  TEXT NOT NULL,
    -- Little-endian f32, sealed under the person's key.
    vector BLOB NOT NULL,
    PRIMARY KEY (photo, model)
) STRICT;

CREATE TABLE zones (
    id                  TEXT PRIMARY KEY,
    liveness            TEXT NOT NULL,
    liveness_cut        REAL NOT NULL,
    false_accept_target REAL NOT NULL
) STRICT;

CREATE TABLE gates (
    key        BLOB PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    zone       TEXT NOT NULL REFERENCES zones,
    -- A JSON list.
    rights     TEXT NOT NULL,
    token_hash BLOB NOT NULL UNIQUE,
    added_at   INTEGER NOT NULL
) STRICT;

-- The latest change to each person, zone and gate. One that is gone stays here as a tombstone.
CREATE TABLE changes (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    kind    TEXT NOT NULL,
    subject ANY NOT NULL,
    gone    INTEGER NOT NULL,
    UNIQUE (kind, subject)
) STRICT;

CREATE TABLE events (
    number      INTEGER PRIMARY KEY AUTOINCREMENT,
    -- A UUIDv7, which names the event beyond this node.
    id          BLOB NOT NULL UNIQUE,
    captured_at INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    expires_at  INTEGER NOT NULL,
    trace_id    TEXT NOT NULL,
    gate        TEXT NOT NULL,
    zone        TEXT NOT NULL,
    purpose     TEXT NOT NULL,
    decision    TEXT NOT NULL,
    reason      TEXT NOT NULL,
    -- The opaque key, which leads nowhere once the person is erased.
    person      BLOB,
    -- The last change that the decision knew of, and what ran.
    as_of       INTEGER NOT NULL,
    model       TEXT,
    liveness    TEXT,
    live_score  REAL,
    score       REAL,
    threshold   REAL
) STRICT;

CREATE TABLE idempotency_keys (
    event        INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    gate         BLOB NOT NULL,
    key_hash     BLOB NOT NULL,
    request_hash BLOB NOT NULL,
    UNIQUE (gate, key_hash)
) STRICT;

INSERT INTO zones VALUES ('default', 'balanced', 0.5, 0.002);
INSERT INTO changes (kind, subject, gone) VALUES ('zone', 'default', 0);

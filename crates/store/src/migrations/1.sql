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
    profile BLOB NOT NULL,
    -- When their validity ends, from which their erasure is counted.
    ends_at INTEGER,
    visitor INTEGER NOT NULL,
    -- The number of the last change that took a card or their QR codes away.
    recalled INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX people_by_end ON people (visitor, ends_at) WHERE ends_at IS NOT NULL;

CREATE TABLE cards (
    -- A keyed hash of its number.
    lookup BLOB PRIMARY KEY,
    person BLOB NOT NULL REFERENCES people (key) ON DELETE CASCADE
) STRICT, WITHOUT ROWID;
CREATE INDEX cards_by_person ON cards (person);

-- Who has entered a zone with anti-passback, and not left.
CREATE TABLE presence (
    person BLOB NOT NULL REFERENCES people (key) ON DELETE CASCADE,
    zone   TEXT NOT NULL,
    until  INTEGER NOT NULL,
    PRIMARY KEY (person, zone)
) STRICT, WITHOUT ROWID;
CREATE INDEX presence_by_end ON presence (until);

CREATE TABLE corrections (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    person  BLOB NOT NULL REFERENCES people (key) ON DELETE CASCADE,
    -- The working day, as YYYY-MM-DD.
    date    TEXT NOT NULL,
    made_at INTEGER NOT NULL,
    -- JSON, sealed under the person's key.
    sealed  BLOB NOT NULL
) STRICT;
CREATE INDEX corrections_by_person ON corrections (person, date);
CREATE INDEX corrections_by_age ON corrections (made_at);

CREATE TABLE receipts (
    id        TEXT PRIMARY KEY,
    -- As in people, so that it is found by an id that it does not hold.
    lookup    BLOB NOT NULL,
    erased_at INTEGER NOT NULL,
    -- JSON.
    receipt   TEXT NOT NULL
) STRICT;
CREATE INDEX receipts_by_lookup ON receipts (lookup);
CREATE INDEX receipts_by_age ON receipts (erased_at);

CREATE TABLE photos (
    key      BLOB PRIMARY KEY,
    person   BLOB NOT NULL REFERENCES people (key) ON DELETE CASCADE,
    -- The number of the change that added it.
    change   INTEGER NOT NULL,
    added_at INTEGER NOT NULL,
    -- A keyed hash of the file that it came from.
    source   BLOB NOT NULL,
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
    id       TEXT PRIMARY KEY,
    -- JSON. A setting that is left out has its default.
    settings TEXT NOT NULL
) STRICT;

-- Schedules, calendars and shifts.
CREATE TABLE rules (
    kind     TEXT NOT NULL,
    id       TEXT NOT NULL,
    -- JSON. A setting that is left out has its default.
    settings TEXT NOT NULL,
    PRIMARY KEY (kind, id)
) STRICT;

CREATE TABLE tokens (
    id         TEXT PRIMARY KEY,
    role       TEXT NOT NULL,
    -- A JSON list.
    zones      TEXT NOT NULL,
    token_hash BLOB NOT NULL UNIQUE,
    expires_at INTEGER NOT NULL
) STRICT;

-- Each entry's mac covers the entry and the mac before it.
CREATE TABLE audit (
    number  INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    actor   TEXT NOT NULL,
    action  TEXT NOT NULL,
    person  BLOB,
    -- JSON, with nothing that names a person.
    detail  TEXT NOT NULL,
    mac     BLOB NOT NULL,
    -- On a centre, its mac at the edge where it was written.
    origin  BLOB UNIQUE
) STRICT;

-- One row: the last entry that expired and the last that was written, under a mac of their own.
CREATE TABLE audit_ends (
    only        INTEGER PRIMARY KEY CHECK (only = 1),
    expired     INTEGER NOT NULL,
    expired_mac BLOB NOT NULL,
    last        INTEGER NOT NULL,
    last_mac    BLOB NOT NULL,
    mac         BLOB NOT NULL
) STRICT;

CREATE TABLE gates (
    key               BLOB PRIMARY KEY,
    id                TEXT NOT NULL UNIQUE,
    zone              TEXT NOT NULL REFERENCES zones,
    -- A JSON list.
    rights            TEXT NOT NULL,
    purpose           TEXT NOT NULL,
    direction         TEXT,
    counts_attendance INTEGER NOT NULL,
    -- JSON.
    region            TEXT NOT NULL,
    token_hash        BLOB NOT NULL UNIQUE,
    -- The SHA-256 of its client certificate.
    certificate       BLOB UNIQUE,
    certified_until   INTEGER,
    added_at          INTEGER NOT NULL,
    -- JSON: a lockdown, a hold or an opening from afar.
    door              TEXT NOT NULL DEFAULT '{}',
    -- JSON, for a person's own phone.
    phone             TEXT NOT NULL DEFAULT 'null'
) STRICT;

-- The latest change to each person, zone, rule, gate and token. One that is gone stays as a tombstone.
CREATE TABLE changes (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    kind    TEXT NOT NULL,
    subject ANY NOT NULL,
    gone    INTEGER NOT NULL,
    UNIQUE (kind, subject)
) STRICT;

CREATE TABLE events (
    number        INTEGER PRIMARY KEY AUTOINCREMENT,
    -- A UUIDv7, which names the event beyond this node.
    id            BLOB NOT NULL UNIQUE,
    captured_at   INTEGER NOT NULL,
    recorded_at   INTEGER NOT NULL,
    expires_at    INTEGER NOT NULL,
    trace_id      TEXT NOT NULL,
    gate          TEXT NOT NULL,
    zone          TEXT NOT NULL,
    purpose       TEXT NOT NULL,
    direction     TEXT,
    decision      TEXT NOT NULL,
    reason        TEXT NOT NULL,
    -- The opaque key, until the person is erased.
    person        BLOB,
    attendance    INTEGER NOT NULL,
    late          INTEGER NOT NULL,
    input         TEXT NOT NULL,
    credential    TEXT,
    -- The last change that the decision knew of, and what ran.
    as_of         INTEGER NOT NULL,
    model         TEXT,
    liveness      TEXT,
    live_score    REAL,
    quality       REAL,
    score         REAL,
    threshold     REAL,
    peak          INTEGER NOT NULL,
    detector_side INTEGER,
    heavy_pass    TEXT,
    search        TEXT,
    cached        INTEGER NOT NULL,
    -- On a centre, the edge that decided.
    node          TEXT,
    -- The gate decided.
    offline       INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX events_by_time ON events (captured_at);
CREATE INDEX events_by_gate ON events (gate, captured_at);
CREATE INDEX events_by_person ON events (person, captured_at) WHERE person IS NOT NULL;

CREATE TABLE idempotency_keys (
    event        INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    gate         BLOB NOT NULL,
    key_hash     BLOB NOT NULL,
    request_hash BLOB NOT NULL,
    UNIQUE (gate, key_hash)
) STRICT;

-- Attempts whose frames are stored: attendance that waits for its match, or one that a zone keeps.
CREATE TABLE captures (
    number      INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The name of the frames' file, its key sealed under the master key, and its size.
    file        BLOB NOT NULL UNIQUE,
    sealed_key  BLOB NOT NULL,
    bytes       INTEGER NOT NULL,
    captured_at INTEGER NOT NULL,
    trace_id    BLOB NOT NULL,
    gate_key    BLOB NOT NULL,
    gate        TEXT NOT NULL,
    zone        TEXT NOT NULL,
    region      TEXT NOT NULL,
    purpose     TEXT NOT NULL,
    direction   TEXT,
    input       TEXT NOT NULL,
    credential  TEXT,
    claim       BLOB,
    -- The rest is for kept attempts. Erasing a person whom a row names deletes it.
    kept        INTEGER NOT NULL,
    kept_until  INTEGER,
    reason      TEXT,
    nearest     BLOB,
    looked      INTEGER NOT NULL DEFAULT 0,
    resembles   BLOB
) STRICT;
CREATE INDEX captures_by_shelf ON captures (kept);
CREATE INDEX captures_waiting ON captures (kept) WHERE NOT looked;
CREATE INDEX captures_by_expiry ON captures (kept_until) WHERE kept_until IS NOT NULL;

CREATE TABLE capture_totals (
    kept  INTEGER PRIMARY KEY,
    count INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) STRICT;
CREATE TRIGGER capture_added AFTER INSERT ON captures BEGIN
    UPDATE capture_totals SET count = count + 1, bytes = bytes + NEW.bytes WHERE kept = NEW.kept;
END;
CREATE TRIGGER capture_deleted AFTER DELETE ON captures BEGIN
    UPDATE capture_totals SET count = count - 1, bytes = bytes - OLD.bytes WHERE kept = OLD.kept;
END;

-- Small records of a fleet and of a model upgrade, as sealed JSON.
CREATE TABLE notes (
    name   TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

-- On a centre, which version of each record each campus should have. On an edge, which it has.
CREATE TABLE replicas (
    kind     TEXT NOT NULL,
    subject  BLOB NOT NULL,
    campus   TEXT NOT NULL,
    -- Microseconds since 1970, made to rise.
    version  INTEGER NOT NULL,
    state    TEXT NOT NULL,
    -- 62 bits of a keyed hash of all the above, which only the centre can make.
    tag      INTEGER NOT NULL,
    -- The rest is the centre's. The change that it was made from, and a hash of what may take rights away.
    change   INTEGER NOT NULL DEFAULT 0,
    shape    BLOB,
    -- It has been in the first lane, and so must be replaced there too.
    is_first INTEGER NOT NULL DEFAULT 0,
    -- 0 once NATS has it, and 2 if it goes before the others.
    unsent   INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (kind, subject, campus)
) STRICT, WITHOUT ROWID;
CREATE INDEX replicas_unsent ON replicas (unsent DESC, version) WHERE unsent > 0;
CREATE INDEX replicas_first ON replicas (version) WHERE is_first;

-- Each campus's sum of tags, which is equal at two nodes only if all their versions are.
CREATE TABLE tallies (
    campus  TEXT PRIMARY KEY,
    sum     INTEGER NOT NULL,
    version INTEGER NOT NULL
) STRICT;

INSERT INTO capture_totals VALUES (0, 0, 0), (1, 0, 0);
INSERT INTO zones VALUES ('default', '{"liveness": "balanced", "liveness_cut": 0.5, "false_accept_target": 0.002}');
INSERT INTO rules VALUES
    ('calendar', 'default', '{"id": "default"}'),
    ('schedule', 'always', '{"id": "always", "hours": ["00:00-24:00"], "calendar": null}');
INSERT INTO changes (kind, subject, gone)
VALUES ('calendar', 'default', 0), ('schedule', 'always', 0), ('zone', 'default', 0);

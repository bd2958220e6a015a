-- A head, a body, a slice or a rendition. Only a head has a key.
CREATE TABLE entries (
    number     INTEGER PRIMARY KEY,
    body_id    BLOB NOT NULL,
    name       TEXT NOT NULL,
    key        BLOB,
    selector   BLOB,
    -- When a soft purge made it stale, in milliseconds since 1970.
    expired_at INTEGER,
    -- The lowest is evicted first.
    used       INTEGER NOT NULL,
    UNIQUE (body_id, name)
) STRICT;
CREATE INDEX entries_by_key ON entries (key) WHERE key IS NOT NULL;
CREATE INDEX entries_by_use ON entries (used);

-- Apart from the entries, since SQLite rewrites a whole row to change any of it.
CREATE TABLE contents (
    entry INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE,
    -- CRC-32 of the entry's address and these bytes.
    sum   INTEGER NOT NULL,
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE tags (
    tag   BLOB NOT NULL,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    PRIMARY KEY (tag, entry)
) STRICT, WITHOUT ROWID;
CREATE INDEX tags_by_entry ON tags (entry);

PRAGMA user_version = 2;

-- Photos that were gained at a gate. The rest were enrolled.
CREATE TABLE learned_photos (
    photo BLOB PRIMARY KEY REFERENCES photos ON DELETE CASCADE,
    gate  TEXT NOT NULL
) STRICT;

-- The default false-accept target tightens. Format 1 wrote its default into every zone, so only the
-- audit log tells who chose it. An edge or a gate, which has a footing, is sent its zones.
CREATE TEMPORARY TABLE tightened AS
SELECT id FROM zones
WHERE settings ->> 'false_accept_target' = 0.002
  AND NOT EXISTS (SELECT 1 FROM notes WHERE name = 'footing')
  AND id NOT IN (
      SELECT detail ->> 'id' FROM audit
      WHERE action = 'zone.set' AND detail ->> '$.set.false_accept_target' IS NOT NULL
  );
UPDATE zones SET settings = json_set(settings, '$.false_accept_target', 0.0001) WHERE id IN tightened;
INSERT OR REPLACE INTO changes (kind, subject, gone) SELECT 'zone', id, 0 FROM tightened;
DROP TABLE tightened;

-- Format 1 made templates of faces that lay on their sides. Each of these is read again, upright.
CREATE TABLE unchecked_photos (
    photo BLOB PRIMARY KEY REFERENCES photos ON DELETE CASCADE
) STRICT;
INSERT INTO unchecked_photos SELECT key FROM photos WHERE crop != x'';

-- A keyed hash of how their id looks, which the next start fills in.
ALTER TABLE people ADD COLUMN appearance BLOB;
CREATE INDEX people_by_appearance ON people (appearance);

-- The change log has said that their validity is over, which takes them out of gates' copies.
ALTER TABLE people ADD COLUMN has_lapsed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX people_to_lapse ON people (ends_at) WHERE ends_at IS NOT NULL AND NOT has_lapsed AND NOT visitor;

-- One row: the latest time that the store has trusted.
CREATE TABLE clock (
    only   INTEGER PRIMARY KEY CHECK (only = 1),
    latest INTEGER NOT NULL
) STRICT;
INSERT INTO clock VALUES (1, max(
    coalesce((SELECT recorded_at FROM events WHERE node IS NULL ORDER BY number DESC LIMIT 1), 0),
    coalesce((SELECT at FROM audit ORDER BY number DESC LIMIT 1), 0)
));

-- A restore skips the numbers after `after`, up to `until`, which may have been given since the backup.
CREATE TABLE event_gaps (
    after INTEGER PRIMARY KEY,
    until INTEGER NOT NULL
) STRICT;

CREATE INDEX events_by_trace ON events (trace_id, captured_at);
CREATE INDEX captures_by_trace ON captures (trace_id, captured_at);

DROP INDEX replicas_unsent;
CREATE INDEX replicas_unsent ON replicas (campus, unsent DESC, version) WHERE unsent > 0;

-- The files of photos that were erased or replaced, as in `photos`, so that no import enrols them again.
CREATE TABLE erased_photos (
    person BLOB NOT NULL REFERENCES people (key) ON DELETE CASCADE,
    source BLOB NOT NULL,
    PRIMARY KEY (person, source)
) STRICT, WITHOUT ROWID;

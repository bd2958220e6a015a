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

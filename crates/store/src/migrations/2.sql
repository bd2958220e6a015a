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

-- When they were added; when their next planned change begins; and the month whose closing erases them.
ALTER TABLE people ADD COLUMN added_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE people ADD COLUMN changes_at INTEGER;
ALTER TABLE people ADD COLUMN erase_after TEXT;
CREATE INDEX people_to_change ON people (changes_at) WHERE changes_at IS NOT NULL;
UPDATE people SET added_at = added.at
FROM (SELECT person, min(at) AS at FROM audit WHERE action = 'person.add' GROUP BY person) AS added
WHERE added.person = people.key;

-- A person's leave, and hours that they were given for one day. JSON, sealed under their key.
CREATE TABLE person_days (
    person BLOB NOT NULL REFERENCES people (key) ON DELETE CASCADE,
    date   TEXT NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (person, date)
) STRICT;
CREATE INDEX person_days_by_date ON person_days (date);

-- From a phone that may be anywhere.
ALTER TABLE events ADD COLUMN remote INTEGER;
CREATE VIEW remote_phones AS
SELECT id FROM gates WHERE NOT phone ->> 'needs_door_code' AND json_array_length(phone, '$.networks') = 0;
UPDATE events SET remote = 1 WHERE gate IN remote_phones;

-- A month's report reads nothing else of the events.
CREATE INDEX punches ON events (person, captured_at, direction, purpose, remote, zone, attendance)
WHERE attendance AND person IS NOT NULL;

-- Each zone's first and last punch, which outlast the events.
CREATE TABLE punch_spans (
    zone  TEXT PRIMARY KEY,
    first INTEGER NOT NULL,
    last  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO punch_spans
SELECT zone, min(captured_at), max(captured_at) FROM events INDEXED BY punches
WHERE attendance AND person IS NOT NULL GROUP BY zone;

-- When a campus had a gate that counts attendance.
CREATE TABLE counting_periods (
    campus TEXT NOT NULL,
    since  INTEGER NOT NULL,
    until  INTEGER
) STRICT;
CREATE VIEW counting_zones AS
SELECT id, coalesce(settings ->> 'campus', 'default') AS campus FROM zones
WHERE id IN (SELECT zone FROM gates WHERE counts_attendance OR purpose = 'attendance');
INSERT INTO counting_periods
SELECT campus, coalesce(min(first), (SELECT latest FROM clock)), NULL
FROM counting_zones LEFT JOIN punch_spans ON zone = id GROUP BY campus;

-- Events that were recorded before this have expired.
ALTER TABLE clock ADD COLUMN expired_before INTEGER NOT NULL DEFAULT 0;
UPDATE clock SET expired_before = coalesce((
    SELECT iif(number > 1, recorded_at, 0) FROM events ORDER BY number LIMIT 1
), 0);

-- The ids of revoked gates, whose events may still be on their way from an edge.
CREATE TABLE former_gates (id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
INSERT OR IGNORE INTO former_gates
SELECT detail ->> 'id' FROM audit WHERE action = 'gate.revoke' AND detail ->> 'id' IS NOT NULL;

-- Months that are closed, or with no `closed_at` are being closed. The times take in every punch
-- that could be theirs.
CREATE TABLE months (
    month     TEXT PRIMARY KEY,
    starts_at INTEGER NOT NULL,
    ends_at   INTEGER NOT NULL,
    closed_at INTEGER,
    closed_by TEXT,
    -- A JSON list of what was not known then.
    notices   TEXT NOT NULL DEFAULT '[]'
) STRICT;

-- As `person_keys`, with one for each timesheet.
CREATE TABLE timesheet_keys (
    slot   INTEGER PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

-- One person's closed month. It may outlast them; an erasure on request leaves only `totals`.
CREATE TABLE timesheets (
    month  TEXT NOT NULL,
    person BLOB,
    lookup BLOB,
    slot   INTEGER PRIMARY KEY REFERENCES timesheet_keys,
    -- JSON, with nothing that names a person.
    totals TEXT NOT NULL,
    sealed BLOB
) STRICT;
CREATE INDEX timesheets_by_person ON timesheets (person, month);
CREATE INDEX timesheets_by_lookup ON timesheets (lookup);
CREATE INDEX timesheets_by_month ON timesheets (month, person);

-- Whose closed month may no longer be what their records give.
CREATE TABLE revised_months (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    person BLOB NOT NULL,
    month  TEXT NOT NULL,
    UNIQUE (person, month)
) STRICT;

CREATE TRIGGER punch_added AFTER INSERT ON events WHEN NEW.attendance AND NEW.person IS NOT NULL BEGIN
    INSERT INTO punch_spans VALUES (NEW.zone, NEW.captured_at, NEW.captured_at)
    ON CONFLICT (zone) DO UPDATE SET first = min(first, NEW.captured_at), last = max(last, NEW.captured_at);
    INSERT OR REPLACE INTO revised_months (person, month)
    SELECT NEW.person, month FROM months WHERE NEW.captured_at BETWEEN starts_at AND ends_at;
END;

-- Each person's latest passage in each zone, for anti-passback and the muster. A row from another
-- edge may arrive before its person does.
CREATE TABLE passages (
    number         INTEGER PRIMARY KEY AUTOINCREMENT,
    person         BLOB NOT NULL,
    zone           TEXT NOT NULL,
    at             INTEGER NOT NULL,
    direction      TEXT,
    -- Null for an exit that no gate of the zone saw.
    gate           TEXT,
    passback_until INTEGER,
    -- It was recorded here, and not received.
    is_local       INTEGER NOT NULL,
    UNIQUE (person, zone)
) STRICT;
CREATE INDEX passages_by_time ON passages (at);
CREATE INDEX passages_out ON passages (zone) WHERE direction = 'out' AND gate IS NOT NULL;
CREATE TRIGGER person_deleted AFTER DELETE ON people BEGIN
    DELETE FROM passages WHERE person = OLD.key;
END;
INSERT INTO passages (person, zone, at, direction, gate, is_local)
SELECT person, zone, max(captured_at), direction, gate, 1 FROM events
WHERE captured_at > (SELECT max(captured_at) FROM events) - 7 * 86400000
  AND person IS NOT NULL AND decision = 'allow' AND NOT late AND gate NOT GLOB 'phone-*'
GROUP BY person, zone;
INSERT INTO passages (person, zone, at, direction, passback_until, is_local)
SELECT person, zone, (SELECT latest FROM clock), 'in', until, 1 FROM presence WHERE true
ON CONFLICT (person, zone) DO UPDATE SET passback_until = excluded.passback_until;
DROP TABLE presence;

-- During an upgrade, the first release's process goes on deciding, by these columns.
CREATE VIEW presence AS
SELECT person, zone, passback_until AS until FROM passages WHERE passback_until IS NOT NULL;
CREATE TRIGGER presence_begun INSTEAD OF INSERT ON presence BEGIN
    INSERT OR REPLACE INTO passages (person, zone, at, direction, passback_until, is_local)
    VALUES (NEW.person, NEW.zone, 1000 * unixepoch(), 'in', NEW.until, 1);
END;
CREATE TRIGGER presence_ended INSTEAD OF DELETE ON presence BEGIN
    UPDATE passages SET passback_until = NULL WHERE person = OLD.person AND zone = OLD.zone;
    INSERT OR REPLACE INTO passages (person, zone, at, direction, is_local)
    SELECT OLD.person, OLD.zone, 1000 * unixepoch(), 'out', 1 WHERE OLD.until > 1000 * unixepoch();
END;

-- The visitors' log, which outlasts each visitor's own record.
CREATE TABLE visits (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    person     BLOB NOT NULL UNIQUE,
    -- As in people.
    lookup     BLOB NOT NULL,
    starts_at  INTEGER NOT NULL,
    ends_at    INTEGER NOT NULL,
    arrived_at INTEGER,
    seen_at    INTEGER,
    has_left   INTEGER NOT NULL DEFAULT 0,
    -- JSON: their id and name, their host's key, and their zones.
    sealed     BLOB NOT NULL
) STRICT;
CREATE INDEX visits_by_lookup ON visits (lookup);
CREATE INDEX visits_by_end ON visits (ends_at);
CREATE TRIGGER visitor_passed AFTER INSERT ON events WHEN NEW.decision = 'allow' AND NEW.person IS NOT NULL BEGIN
    UPDATE visits SET
        arrived_at = iif(NEW.direction IS 'out', arrived_at, min(coalesce(arrived_at, NEW.captured_at), NEW.captured_at)),
        has_left = iif(seen_at > NEW.captured_at, has_left, NEW.direction IS 'out'),
        seen_at = max(coalesce(seen_at, 0), NEW.captured_at)
    WHERE person = NEW.person;
END;

-- The events that a guard must see, and who has.
CREATE TABLE alarms (
    event           INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    zone            TEXT NOT NULL,
    acknowledged_at INTEGER,
    acknowledged_by TEXT
) STRICT;
CREATE INDEX alarms_open ON alarms (event, zone) WHERE acknowledged_at IS NULL;
CREATE TRIGGER alarm_raised AFTER INSERT ON events WHEN NEW.reason IN (
    'door_forced', 'door_held_open', 'reader_tampered', 'gate_quiet', 'repeated_spoofs', 'blocked',
    'camera_failed', 'reader_failed', 'relay_failed', 'contact_failed'
) BEGIN
    INSERT INTO alarms (event, zone) VALUES (NEW.number, NEW.zone);
END;

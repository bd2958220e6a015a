-- A phone's id and address would tie a person's events together after their erasure.
PRAGMA secure_delete = ON;
DELETE FROM traces WHERE gate GLOB 'phone-*';
DELETE FROM activity WHERE kind = 'gate' AND name GLOB 'phone-*';
INSERT OR REPLACE INTO usage
SELECT minute, kind, 'phone', sum(requests), sum(bytes_in), sum(bytes_out), sum(origin_bytes), sum(cache_hits),
       sum(cache_stale), sum(cache_misses), sum(cache_bypasses), sum(stream_micros), node
FROM usage WHERE kind = 'gate' AND name GLOB 'phone-*' GROUP BY minute, node;
DELETE FROM usage WHERE kind = 'gate' AND name GLOB 'phone-*';

//! A time zone as the list of its offsets, so that a gate needs neither its name nor its rules.

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

const YEARS_AHEAD: i16 = 5;

/// Each offset in seconds, with when it begins, from last year on.
pub fn from_time_zone(zone: &TimeZone, now: Timestamp) -> Vec<(Timestamp, i32)> {
    let new_year = |years: i16| {
        let day = civil::Date::new(TimeZone::UTC.to_datetime(now).year() + years, 1, 1);
        day.and_then(|day| TimeZone::UTC.to_timestamp(day.into()))
            .unwrap_or(now)
    };
    let (start, end) = (new_year(-1), new_year(YEARS_AHEAD));
    let changes = zone
        .following(start)
        .map(|it| it.timestamp())
        .take_while(|at| *at < end);
    let times = [start].into_iter().chain(changes);
    times.map(|at| (at, zone.to_offset(at).seconds())).collect()
}

/// Builds a TZif file (RFC 9636), the only form in which jiff accepts a list of offsets.
pub fn zone(offsets: &[(Timestamp, i32)]) -> Option<TimeZone> {
    let count = u8::try_from(offsets.len())
        .ok()
        .filter(|count| *count > 0)?;
    let header = |times: u8, types: u8| {
        let counts = [0, 0, 0, times, types, 4].map(|count| u32::from(count).to_be_bytes());
        [&b"TZif2"[..], &[0; 15], counts.as_flattened()].concat()
    };
    let mut file = [&header(0, 1)[..], &[0; 6], b"LMT\0", &header(count, count)].concat();
    file.extend(
        offsets
            .iter()
            .flat_map(|(at, _)| at.as_second().to_be_bytes()),
    );
    file.extend(0..count);
    file.extend(
        offsets
            .iter()
            .flat_map(|(_, offset)| offset.to_be_bytes().into_iter().chain([0, 0])),
    );
    file.extend(b"LMT\0\n\n");
    TimeZone::tzif("site", &file).ok()
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn the_list_gives_the_zones_own_offset_at_every_hour() {
        let now: Timestamp = "2027-03-01T00:00Z".parse().unwrap();
        for rule in [
            "CET-1CEST,M3.5.0,M10.5.0/3",
            "AEST-10AEDT,M10.1.0,M4.1.0/3",
            "CST-8",
        ] {
            let own = TimeZone::posix(rule).unwrap();
            let sent = zone(&from_time_zone(&own, now)).unwrap();
            for at in (-9000..30_000).map(|hours| now + SignedDuration::from_hours(hours)) {
                assert_eq!(sent.to_offset(at), own.to_offset(at), "{rule} {at}");
            }
        }
    }
}

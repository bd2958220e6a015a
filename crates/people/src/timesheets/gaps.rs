//! Finds the periods for which the store may be missing punches.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::Timestamp;
use menshen_access::CampusId;
use menshen_attendance::{CoverageGap, Doubt};
use menshen_store::{Db, StoreError};

/// The gaps that can be derived from the store alone.
pub fn stored_gaps(db: &Db) -> Result<Vec<CoverageGap>, StoreError> {
    let everywhere = |end, doubt, notice| CoverageGap {
        campus: None,
        time: Timestamp::MIN..end,
        doubt,
        notice: Some(notice),
    };
    if db.is_edge() {
        let notice =
            "an edge has only its own punches, and no leave or corrections; ask its centre";
        return Ok(vec![everywhere(
            Timestamp::MAX,
            Doubt::AtEdge,
            notice.to_owned(),
        )]);
    }
    let expired = db.expired_before()?;
    let notice = format!(
        "events from before {} are past event_retention",
        expired.strftime("%F")
    );
    let mut gaps = vec![everywhere(expired, Doubt::Expired, notice)];

    let zones = db.zones()?;
    let campus_of = |id| {
        zones
            .iter()
            .find(|it| it.id == id)
            .map(|it| it.campus.clone())
    };
    for (zone, count, time) in db.pending_spans()? {
        let notice = Some(format!(
            "{count} captures of zone {zone} wait for their match"
        ));
        gaps.push(CoverageGap {
            campus: campus_of(zone),
            time,
            doubt: Doubt::Pending,
            notice,
        });
    }
    let with_gates = BTreeSet::from_iter(db.zones_with_gates()?.into_iter().filter_map(campus_of));
    for campus in db.campus_names()?.iter() {
        let is_used =
            with_gates.contains(campus) || with_gates.is_empty() && *campus == CampusId::default();
        let zone = db.campus_time_zone(campus)?;
        for time in uncounted_periods(db.counting_periods(campus)?, db.punched_span(campus)?) {
            let [start, end] = [time.start, time.end].map(|it| zone.to_datetime(it).date());
            let notice = match (time.start == Timestamp::MIN, time.end == Timestamp::MAX) {
                (_, true) => format!(
                    "no gate of campus {campus} counts attendance; use `menshen gates set ID --counts-attendance`"
                ),
                (true, _) => {
                    format!("no gate of campus {campus} counted attendance before {end}")
                }
                _ => format!("no gate of campus {campus} counted attendance from {start} to {end}"),
            };
            gaps.push(CoverageGap {
                campus: Some(campus.clone()),
                time,
                doubt: Doubt::NoGate,
                notice: is_used.then_some(notice),
            });
        }
    }
    Ok(gaps)
}

/// A punch before the first counting period shows that attendance was already counted then.
fn uncounted_periods(
    mut periods: Vec<Range<Timestamp>>,
    punched: Option<Range<Timestamp>>,
) -> Vec<Range<Timestamp>> {
    match (periods.first_mut(), punched) {
        (Some(first), Some(punched)) => first.start = first.start.min(punched.start),
        (None, punched) => periods.extend(punched),
        _ => {}
    }
    let starts = [Timestamp::MIN]
        .into_iter()
        .chain(periods.iter().map(|it| it.end));
    let ends = periods.iter().map(|it| it.start).chain([Timestamp::MAX]);
    starts
        .zip(ends)
        .map(|(start, end)| start..end)
        .filter(|it| !it.is_empty())
        .collect()
}

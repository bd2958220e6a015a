//! Finds the edges and gates that may hold punches they have not reported yet.

use jiff::{SignedDuration, Timestamp};
use menshen_access::Purpose;
use menshen_attendance::{CoverageGap, Doubt};
use menshen_store::{Db, StoreError, local_time};

use crate::Admin;

/// A busy edge always has a few events in flight.
const MAX_REPORT_LAG: SignedDuration = SignedDuration::from_mins(10);

impl Admin {
    pub(super) async fn unreported_gaps(&self) -> Result<Vec<CoverageGap>, StoreError> {
        let read = |db: &Db| {
            let joined = db
                .edge_nodes()?
                .into_iter()
                .filter(|it| it.public_key.is_some() && !it.revoked);
            let edges = joined.map(|it| Ok((db.reported_through(&it)?, it)));
            Ok::<_, StoreError>((edges.collect::<Result<Vec<_>, StoreError>>()?, db.zones()?))
        };
        let (edges, zones) = self.store.read_bulk(read).await?;
        let (centre, mut gaps) = (self.centre().ok(), Vec::new());
        for (stored, edge) in edges {
            let through = centre.and_then(|it| it.reported_through(&edge)).or(stored);
            let is_live = centre
                .filter(|it| !it.is_catching_up(&edge))
                .and_then(|it| it.last_heartbeat(&edge))
                .is_some_and(|it| it.is_live());
            if !(is_live
                && through.is_some_and(|it| Timestamp::now().duration_since(it) < MAX_REPORT_LAG))
            {
                let since = through.map_or("yet".to_owned(), |it| {
                    format!("since {}", local_time(it, 0))
                });
                gaps.push(CoverageGap {
                    notice: Some(format!(
                        "edge {} of campus {} has not reported all its punches {since}",
                        edge.id, edge.campus
                    )),
                    campus: Some(edge.campus),
                    time: through.unwrap_or(Timestamp::MIN)..Timestamp::MAX,
                    doubt: Doubt::EdgeSilent,
                });
            }
        }
        let snapshot = self.snapshot.load();
        for gate in snapshot.gates().filter(|it| {
            it.phone.is_none() && (it.counts_attendance || it.purpose == Purpose::Attendance)
        }) {
            if let Some(health) = self.monitor.health(gate.key).filter(|it| it.quiet) {
                gaps.push(CoverageGap {
                    notice: Some(format!(
                        "gate {} has not reported since {}",
                        gate.id,
                        local_time(health.heard_at, 0)
                    )),
                    campus: zones
                        .iter()
                        .find(|it| it.id == gate.zone)
                        .map(|it| it.campus.clone()),
                    time: health.heard_at..Timestamp::MAX,
                    doubt: Doubt::GateSilent,
                });
            }
        }
        Ok(gaps)
    }
}

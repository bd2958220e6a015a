//! Searches for look-alikes on demand, on the enrolment thread.

use std::sync::Arc;
use std::time::Duration;

use menshen_recognition::{LookAlikePair, LookAlikes};
use tokio::sync::{Mutex, watch};

use crate::Enroller;

/// A longer search continues in the background, and a later request gets the remaining results.
const SEARCH_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct LookAlikeReport {
    pub pairs: Vec<LookAlikePair>,
    /// People who have not been compared with everyone yet.
    pub unchecked: usize,
}

#[derive(Default)]
pub(super) struct LookAlikeSearch {
    /// Held while a search runs.
    found: Arc<Mutex<LookAlikes>>,
    report: watch::Sender<LookAlikeReport>,
}

impl Enroller {
    pub async fn look_alikes(self: &Arc<Self>) -> LookAlikeReport {
        let search = &self.look_alikes;
        let searched = async {
            let (this, found) = (self.clone(), search.found.clone().lock_owned().await);
            tokio::spawn(async move { this.run_search(found).await }).await
        };
        let _ = tokio::time::timeout(SEARCH_WAIT, searched).await;
        search.report.borrow().clone()
    }

    async fn run_search(&self, mut found: tokio::sync::OwnedMutexGuard<LookAlikes>) -> Option<()> {
        for steps in 0u64.. {
            let (recognizer, snapshot) = (self.recognizer.get().ok()?, self.snapshot.load());
            let step = self.worker.run(move || {
                let unchecked = found.step(&recognizer, &snapshot);
                // Listing the pairs costs several steps on a large campus.
                let pairs = (unchecked == 0 || steps % 32 == 0)
                    .then(|| found.pairs(&recognizer, &snapshot));
                (
                    found,
                    pairs.map(|pairs| LookAlikeReport { pairs, unchecked }),
                )
            });
            let report;
            (found, report) = step.await.ok()?;
            if let Some(report) = report {
                let is_complete = report.unchecked == 0;
                self.look_alikes.report.send_replace(report);
                if is_complete {
                    break;
                }
            }
        }
        Some(())
    }
}

//! Matches stored captures in the background, when the engine has spare time.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use menshen_access::{Finding, Liveness, PersonKey, Zone};
use menshen_recognition::{Case, Probe, RecognizeError, Recognizer, Settings, Snapshot};
use menshen_runtime::panic_guard::Vital;
use menshen_runtime::timings::Timings;
use menshen_store::{Capture, CaptureNumber, Shelf, StoreError};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::post_decision::{Sequel, is_worth_keeping};
use super::processor::Clerk;
use super::queue::Queue;
use crate::request;

/// How often to check for loaded models, and for captures that another process stored.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The pause after a pass in which a capture failed. The capture stays, and is retried.
const AFTER_FAILURE: Duration = Duration::from_secs(10);

struct Looked {
    finding: Finding,
    mismatch: Option<Finding>,
    probe: Option<Probe>,
    awaited: Vec<PersonKey>,
}

pub fn start(clerk: &Rc<Clerk>, queue: &Rc<Queue>, owning: &watch::Receiver<bool>) {
    for shelf in [Shelf::Pending, Shelf::Kept] {
        let (clerk, queue, mut owning) = (clerk.clone(), queue.clone(), owning.clone());
        let backlog = Backlog {
            clerk,
            queue,
            shelf,
        };
        spawn_local(async move {
            let _vital = Vital;
            while owning.wait_for(|owns| *owns).await.is_ok() {
                // A capture that is cancelled midway keeps its row, and is still settled only once.
                tokio::select! {
                    () = backlog.run() => {}
                    _ = owning.wait_for(|owns| !owns) => {}
                }
            }
        });
    }
}

struct Backlog {
    clerk: Rc<Clerk>,
    queue: Rc<Queue>,
    shelf: Shelf,
}

impl Backlog {
    async fn run(&self) {
        loop {
            if self.clerk.recognizer.get().is_ok()
                && let Err(error) = self.pass().await
            {
                tracing::error!(
                    "a stored capture was not matched, and will be tried again: {error}"
                );
                sleep(AFTER_FAILURE).await;
            }
            match self.shelf {
                Shelf::Pending => drop(timeout(LOOK_EVERY, self.clerk.shelved.notified()).await),
                Shelf::Kept => sleep(LOOK_EVERY).await,
            }
        }
    }

    /// Tries each capture once, so that one which always fails blocks no other.
    async fn pass(&self) -> anyhow::Result<()> {
        let (shelf, mut after, failure) = (self.shelf, CaptureNumber::default(), Cell::new(Ok(())));
        let at_once = match shelf {
            // Some are being read and recorded while the engine has the others.
            Shelf::Pending => self.clerk.config.threads + 2,
            Shelf::Kept => 1,
        };
        loop {
            let page = self
                .clerk
                .store
                .read_bulk(move |db| db.waiting_captures(shelf, after))
                .await?;
            let Some((last, _)) = page.last() else {
                return failure.into_inner();
            };
            after = *last;
            let each = async |(number, capture)| {
                if let Err(error) = self.take(number, capture).await {
                    failure.set(Err(error));
                }
            };
            stream::iter(page).for_each_concurrent(at_once, &each).await;
        }
    }

    async fn look(
        &self,
        capture: &Capture,
        parts: &[bytes::Bytes],
        awaits_templates: bool,
    ) -> anyhow::Result<Option<Looked>> {
        let (shelf, capture, parts) = (self.shelf, capture.clone(), parts.to_vec());
        // The backlog must make some progress even under constant load.
        let patience = Duration::from_secs(if shelf == Shelf::Pending { 2 } else { 60 });
        let looked = self.queue.chore(patience, move |recognizer, snapshot| {
            look(
                (shelf, awaits_templates),
                &capture,
                &parts,
                recognizer,
                snapshot,
            )
        });
        looked
            .await
            .ok_or_else(|| anyhow::anyhow!("the engine failed"))?
    }

    async fn take(&self, number: CaptureNumber, capture: Capture) -> anyhow::Result<()> {
        let (store, shelf, storage) = (
            &self.clerk.store,
            self.shelf,
            self.clerk.config.capture_storage,
        );
        let mut looked = match store.unspool(capture.frames.clone()).await {
            Err(StoreError::Damaged(_)) => None,
            parts => {
                let parts = parts?;
                match self.look(&capture, &parts, true).await? {
                    Some(Looked { awaited, .. }) if !awaited.is_empty() => {
                        self.clerk.make_templates(&self.queue, awaited).await?;
                        self.look(&capture, &parts, false).await?
                    }
                    looked => looked,
                }
            }
        };
        if let Some(Looked { finding, probe, .. }) =
            looked.as_mut().filter(|_| shelf == Shelf::Pending)
        {
            let completing = self.clerk.referrer.complete(
                finding,
                probe,
                (&capture.occasion, capture.claim),
                true,
            );
            anyhow::ensure!(
                completing.await,
                "the centre, which has the faces, does not answer"
            );
        }
        let recorded = store.write(move |db| {
            let (finding, now) = (
                looked.as_ref().map(|looked| &looked.finding),
                Timestamp::now(),
            );
            if shelf == Shelf::Kept {
                return db.note_look(number, finding);
            }
            if db.settle(number, &capture.occasion, finding, now)?
                && let Some(Looked {
                    finding, mismatch, ..
                }) = looked
            {
                if let Some(mismatch) = &mismatch {
                    db.record_late(&capture.occasion, mismatch, now)?;
                }
                let finding = mismatch.unwrap_or(finding);
                if is_worth_keeping(&capture.occasion, &finding) {
                    db.keep(&capture, &finding, storage)?;
                }
            }
            Ok(())
        });
        Ok(recorded.await?)
    }
}

/// `None` if the capture can never be read.
fn look(
    (shelf, awaits_templates): (Shelf, bool),
    capture: &Capture,
    parts: &[bytes::Bytes],
    recognizer: &Recognizer,
    snapshot: &Snapshot,
) -> anyhow::Result<Option<Looked>> {
    let occasion = &capture.occasion;
    let zone = snapshot.zone(&occasion.gate.zone);
    let zone = zone.ok_or_else(|| anyhow::anyhow!("its zone is missing"))?;
    let (settings, claim) = match shelf {
        Shelf::Pending => (Settings::new(zone, occasion.purpose, None), capture.claim),
        // This decides nothing. It only identifies the face, even on a print.
        Shelf::Kept => (
            Settings::thorough(&Zone {
                liveness: Liveness::Off,
                ..zone.clone()
            }),
            None,
        ),
    };
    let case = Case {
        input: request::input(occasion.input, parts),
        claim,
        gate: occasion.gate.clone(),
        settings: settings.awaiting_templates(awaits_templates),
        late: true,
        timings: Timings::start(),
    };
    let examined = recognizer.examine_one(case, snapshot, Instant::now());
    let sequel = match examined.finding {
        Ok(finding) => Sequel {
            finding,
            claim,
            probe: examined.probe,
            learns: false,
        },
        Err(RecognizeError::Engine(error)) => return Err(error.into()),
        Err(_) => return Ok(None),
    };
    let mismatch = sequel.mismatch(occasion, recognizer, snapshot);
    Ok(Some(Looked {
        finding: sequel.finding,
        probe: sequel.probe,
        awaited: examined.awaited,
        mismatch,
    }))
}

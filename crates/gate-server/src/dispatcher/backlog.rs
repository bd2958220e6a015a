//! Matches stored captures in the background, when the engine has spare time.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use menshen_access::{Liveness, MatchResult, PersonKey, Zone};
use menshen_recognition::{Job, Probe, RecognizeError, Recognizer, Settings, Snapshot};
use menshen_runtime::panic_guard::AbortOnPanic;
use menshen_runtime::timings::Timings;
use menshen_store::{Capture, CaptureKind, CaptureNumber, StoreError};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::post_decision::{FollowUp, is_worth_retaining};
use super::processor::Processor;
use super::queue::Queue;
use crate::request;

/// How often to check for loaded models, and for captures that another process stored.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a pass in which a capture failed. The capture stays, and is retried.
const RETRY_DELAY: Duration = Duration::from_secs(10);

struct CaptureMatch {
    finding: MatchResult,
    mismatch: Option<MatchResult>,
    probe: Option<Probe>,
    awaited: Vec<PersonKey>,
}

pub fn start(processor: &Rc<Processor>, queue: &Rc<Queue>, owns_backlog: &watch::Receiver<bool>) {
    for capture_kind in [CaptureKind::Pending, CaptureKind::Retained] {
        let (processor, queue, mut owns_backlog) =
            (processor.clone(), queue.clone(), owns_backlog.clone());
        let backlog = Backlog {
            processor,
            queue,
            capture_kind,
        };
        spawn_local(async move {
            let _abort_on_panic = AbortOnPanic;
            while owns_backlog.wait_for(|owns| *owns).await.is_ok() {
                // A capture that is cancelled midway keeps its row, and is still settled only once.
                tokio::select! {
                    () = backlog.run() => {}
                    _ = owns_backlog.wait_for(|owns| !owns) => {}
                }
            }
        });
    }
}

struct Backlog {
    processor: Rc<Processor>,
    queue: Rc<Queue>,
    capture_kind: CaptureKind,
}

impl Backlog {
    async fn run(&self) {
        loop {
            if self.processor.recognizer.get().is_ok()
                && let Err(error) = self.process_all().await
            {
                tracing::error!(
                    "a stored capture was not matched, and will be tried again: {error}"
                );
                sleep(RETRY_DELAY).await;
            }
            match self.capture_kind {
                CaptureKind::Pending => {
                    drop(timeout(POLL_INTERVAL, self.processor.capture_stored.notified()).await)
                }
                CaptureKind::Retained => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Tries each capture once, so that one which always fails blocks no other.
    async fn process_all(&self) -> anyhow::Result<()> {
        let capture_kind = self.capture_kind;
        let mut after = CaptureNumber::default();
        let failure = Cell::new(Ok(()));
        let concurrency = match capture_kind {
            // Some are being read and recorded while the engine has the others.
            CaptureKind::Pending => self.processor.config.threads + 2,
            CaptureKind::Retained => 1,
        };
        loop {
            let page = self
                .processor
                .store
                .read_bulk(move |db| db.waiting_captures(capture_kind, after))
                .await?;
            let Some((last, _)) = page.last() else {
                return failure.into_inner();
            };
            after = *last;
            let each = async |(number, capture)| {
                if let Err(error) = self.process(number, capture).await {
                    failure.set(Err(error));
                }
            };
            stream::iter(page)
                .for_each_concurrent(concurrency, &each)
                .await;
        }
    }

    async fn run_match(
        &self,
        capture: &Capture,
        parts: &[bytes::Bytes],
        awaits_templates: bool,
    ) -> anyhow::Result<Option<CaptureMatch>> {
        let (capture_kind, capture, parts) = (self.capture_kind, capture.clone(), parts.to_vec());
        // The backlog must make some progress even under constant load.
        let max_wait = Duration::from_secs(if capture_kind == CaptureKind::Pending {
            2
        } else {
            60
        });
        let matched = self
            .queue
            .run_in_background(max_wait, move |recognizer, snapshot| {
                match_capture(
                    (capture_kind, awaits_templates),
                    &capture,
                    &parts,
                    recognizer,
                    snapshot,
                )
            });
        matched
            .await
            .ok_or_else(|| anyhow::anyhow!("the engine failed"))?
    }

    async fn process(&self, number: CaptureNumber, capture: Capture) -> anyhow::Result<()> {
        let store = &self.processor.store;
        let capture_kind = self.capture_kind;
        let storage = self.processor.config.capture_storage;
        let mut matched = match store.read_spooled(capture.frames.clone()).await {
            Err(StoreError::Damaged(_)) => None,
            parts => {
                let parts = parts?;
                match self.run_match(&capture, &parts, true).await? {
                    Some(CaptureMatch { awaited, .. }) if !awaited.is_empty() => {
                        self.processor.make_templates(&self.queue, awaited).await?;
                        self.run_match(&capture, &parts, false).await?
                    }
                    matched => matched,
                }
            }
        };
        if let Some(CaptureMatch { finding, probe, .. }) = matched
            .as_mut()
            .filter(|_| capture_kind == CaptureKind::Pending)
        {
            let completing = self.processor.remote_search.complete(
                finding,
                probe,
                (&capture.context, capture.claim),
                true,
            );
            anyhow::ensure!(
                completing.await,
                "the centre, which has the faces, does not answer"
            );
        }
        let recorded = store.write(move |db| {
            let finding = matched.as_ref().map(|matched| &matched.finding);
            let now = Timestamp::now();
            if capture_kind == CaptureKind::Retained {
                return db.record_review(number, finding);
            }
            if db.resolve_capture(number, &capture.context, finding, now)?
                && let Some(CaptureMatch {
                    finding, mismatch, ..
                }) = matched
            {
                if let Some(mismatch) = &mismatch {
                    db.record_late(&capture.context, mismatch, now)?;
                }
                let finding = mismatch.unwrap_or(finding);
                if is_worth_retaining(&capture.context, &finding) {
                    db.retain_attempt(&capture, &finding, storage)?;
                }
            }
            Ok(())
        });
        Ok(recorded.await?)
    }
}

/// `None` if the capture can never be read.
fn match_capture(
    (capture_kind, awaits_templates): (CaptureKind, bool),
    capture: &Capture,
    parts: &[bytes::Bytes],
    recognizer: &Recognizer,
    snapshot: &Snapshot,
) -> anyhow::Result<Option<CaptureMatch>> {
    let context = &capture.context;
    let zone = snapshot.zone(&context.gate.zone);
    let zone = zone.ok_or_else(|| anyhow::anyhow!("its zone is missing"))?;
    let (settings, claim) = match capture_kind {
        CaptureKind::Pending => (Settings::new(zone, context.purpose, None), capture.claim),
        // This decides nothing. It only identifies the face, even on a print.
        CaptureKind::Retained => (
            Settings::thorough(&Zone {
                liveness: Liveness::Off,
                ..zone.clone()
            }),
            None,
        ),
    };
    let job = Job {
        input: request::input(context.input, parts),
        claim,
        gate: context.gate.clone(),
        settings: settings.awaiting_templates(awaits_templates),
        late: true,
        timings: Timings::start(),
    };
    let result = recognizer.recognize_one(job, snapshot, Instant::now());
    let follow_up = match result.finding {
        Ok(finding) => FollowUp {
            finding,
            claim,
            probe: result.probe,
            may_learn: false,
        },
        Err(RecognizeError::Engine(error)) => return Err(error.into()),
        Err(_) => return Ok(None),
    };
    let mismatch = follow_up.claim_mismatch(context, recognizer, snapshot);
    Ok(Some(CaptureMatch {
        finding: follow_up.finding,
        probe: follow_up.probe,
        awaited: result.missing_templates,
        mismatch,
    }))
}

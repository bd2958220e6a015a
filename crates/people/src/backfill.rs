//! Computes missing templates from stored crops, after a release or the config adds an embedder.
//! Results are stored as they are made, so the work resumes after a restart.

use std::sync::Arc;
use std::time::Duration;

use menshen_recognition::Recognizer;
use menshen_store::{Db, PhotoCursor, StoreError};

use crate::Enroller;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct BackfillProgress {
    after: PhotoCursor,
    done: usize,
    failed: usize,
}

impl Enroller {
    /// Makes one pass over the photos each time a new recognizer becomes active.
    pub async fn backfill(&self) {
        let mut filled = std::sync::Weak::new();
        loop {
            if let Ok(recognizer) = self.recognizer.get()
                && !filled.ptr_eq(&Arc::downgrade(&recognizer))
            {
                match self.backfill_all(&recognizer).await {
                    Ok(()) => filled = Arc::downgrade(&recognizer),
                    Err(error) => {
                        tracing::error!(
                            "cannot make the templates that photos lack, and will try again: {error}"
                        );
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn backfill_all(&self, recognizer: &Arc<Recognizer>) -> Result<(), StoreError> {
        let mut pass = BackfillProgress::default();
        while self.store.read_bulk(Db::enrols_locally).await?
            && self.backfill_page(recognizer, &mut pass).await?
        {}
        let BackfillProgress { done, failed, .. } = pass;
        if done + failed > 0 {
            tracing::info!(
                "made new templates of {done} earlier photos, and could not of {failed}"
            );
        }
        Ok(())
    }

    /// Returns false once the pass has ended.
    pub(super) async fn backfill_page(
        &self,
        recognizer: &Arc<Recognizer>,
        pass: &mut BackfillProgress,
    ) -> Result<bool, StoreError> {
        let models = Vec::from_iter(recognizer.all_models().into_iter().cloned());
        let after = pass.after;
        let photos = (self
            .store
            .read_bulk(move |db| db.photos_without(&models, after)))
        .await?;
        let (is_more, mut made) = (!photos.is_empty(), Vec::new());
        for photo in photos {
            pass.after = photo.cursor;
            let recognizer = recognizer.clone();
            let embed = move || {
                Some((
                    recognizer
                        .templates(&photo.crop, &photo.missing_models)
                        .ok()?,
                    photo,
                ))
            };
            match self.worker.run(embed).await? {
                Some(both) => made.push(both),
                None => pass.failed += 1,
            }
        }
        pass.done += made.len();
        if !made.is_empty() {
            let add = move |db: &Db| {
                made.iter()
                    .try_for_each(|(new, photo)| db.add_templates(photo, new))
            };
            self.store.write(add).await?;
        }
        Ok(is_more)
    }
}

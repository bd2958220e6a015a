//! Gives people who were enrolled before the second embedder their templates from it.

use std::time::Duration;

use super::Enroller;
use crate::decide::NoModels;
use crate::store::{PhotoCursor, StoreError};

const LOOK_EVERY: Duration = Duration::from_millis(250);

impl Enroller {
    /// Starts from the kept crops, once the models are loaded. What is done stays done, so the
    /// next start goes on where this one stopped.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let recognizer = loop {
            match self.recognizer.get() {
                Ok(recognizer) => break recognizer,
                Err(NoModels::Loading) => tokio::time::sleep(LOOK_EVERY).await,
                Err(NoModels::Unavailable(_)) => return Ok(()),
            }
        };
        let Some(model) = recognizer.second_model() else {
            return Ok(());
        };
        let (mut after, mut done, mut failed) = (PhotoCursor::default(), 0, 0);
        loop {
            let model = model.clone();
            let next = self
                .store
                .read_bulk(move |db| db.next_photo_without(&model, after));
            let Some((photo, crop)) = next.await? else {
                break;
            };
            after = photo.cursor;
            let recognizer = recognizer.clone();
            match self
                .workshop
                .run(move || recognizer.second_template(&crop))
                .await?
            {
                Ok(Some(template)) => {
                    self.store
                        .write(move |db| db.add_template(&photo, &template))
                        .await?;
                    done += 1;
                }
                _ => failed += 1,
            }
        }
        if done + failed > 0 {
            tracing::info!(
                "the second embedder has made templates of {done} earlier photos, and could not of {failed}"
            );
        }
        Ok(())
    }
}

//! Adds a photo that was taken at a gate, for someone who has few and consents to that.

use jiff::Timestamp;
use menshen_access::{GateId, PersonKey, ZoneId};
use menshen_store::StoreError;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Enroller;

/// A live face that a gate has admitted.
#[derive(Serialize, Deserialize)]
pub struct GatePhoto {
    pub person: PersonKey,
    pub gate: GateId,
    pub zone: ZoneId,
    /// They also presented a card or a QR code.
    pub has_card: bool,
    pub crop: Zeroizing<Vec<u8>>,
}

impl Enroller {
    /// Compares the photo with the person's enrolled photos again, and drops it if in any doubt.
    pub async fn learn(&self, photo: GatePhoto) -> Result<(), StoreError> {
        let (person, snapshot) = (photo.person, self.snapshot.load());
        let own = self.store.read_bulk(move |db| {
            let may = db.may_learn(person, Timestamp::now())?;
            may.then(|| db.templates_by_origin(person)).transpose()
        });
        let (Some([enrolled, learned]), Ok(recognizer)) = (own.await?, self.recognizer.get())
        else {
            return Ok(());
        };
        let as_of = snapshot.as_of();
        let compared = self.worker.run(move || {
            let (who, zone) = ((person, photo.has_card), snapshot.zone(&photo.zone)?);
            let new = recognizer.templates_to_learn(
                &photo.crop,
                who,
                [&enrolled, &learned],
                zone,
                &snapshot,
            );
            Some((new?, photo))
        });
        let Some((templates, GatePhoto { gate, crop, .. })) = compared.await? else {
            return Ok(());
        };
        (self.store)
            .write(move |db| {
                db.add_learned_photo((person, &gate, as_of), &crop, &templates, Timestamp::now())
            })
            .await
    }
}

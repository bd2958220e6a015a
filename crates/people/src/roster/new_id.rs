//! Keeps a roster from adding someone who was erased, or who is enrolled under another spelling of their id.

use std::collections::HashMap;

use menshen_access::{ErasureCause, PersonId};
use menshen_store::{Db, StoreError};

const MAX_PADDED_ID_LEN: usize = 12;

/// `listed` holds the roster's own ids.
pub fn objection(
    db: &Db,
    id: &PersonId,
    listed: &HashMap<PersonId, usize>,
) -> Result<Option<String>, StoreError> {
    let by_hand = "add them with `menshen people add`";
    if let Some(receipt) = db.receipts(id)?.pop()
        && receipt.cause != ErasureCause::VisitEnded
    {
        let day = db.time_zone().to_datetime(receipt.erased_at).date();
        return Ok(Some(format!(
            "they were erased on {day}; if they are back, {by_hand}"
        )));
    }
    let digits = id.as_str();
    for other in [digits.to_uppercase(), digits.to_lowercase()]
        .iter()
        .flat_map(|it| it.parse())
    {
        if !listed.contains_key(&other) && db.person_key(&other)?.is_some() {
            return Ok(Some(format!(
                "it looks like {other}; if it is someone else, {by_hand}"
            )));
        }
    }
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let bare = digits.trim_start_matches('0');
        for padded in
            (bare.len()..=MAX_PADDED_ID_LEN).flat_map(|width| format!("{bare:0>width$}").parse())
        {
            if !listed.contains_key(&padded) && db.person_key(&padded)?.is_some() {
                return Ok(Some(format!(
                    "it looks like {padded} but for its zeros; if it is someone else, {by_hand}"
                )));
            }
        }
    }
    Ok(None)
}

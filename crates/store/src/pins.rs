//! The PIN that a zone with `card_and_pin` asks for, and the limit on guessing it.

use jiff::Timestamp;
use menshen_access::{Direction, MAX_WRONG_PINS, PIN_LOCKOUT, Person, Reason, Zone};

use crate::sql_types::Millis;
use crate::{Attempt, Db, StoreError};

impl Db {
    /// Exits and phones need no PIN.
    pub(super) fn pin_refusal(
        &self,
        attempt: &Attempt,
        person: &Person,
        zone: &Zone,
        now: Timestamp,
    ) -> Result<Option<Reason>, StoreError> {
        let context = &attempt.context;
        if !zone.card_and_pin
            || context.direction == Some(Direction::Out)
            || context.gate.phone.is_some()
        {
            return Ok(None);
        }
        let Some(typed) = attempt.credential.as_ref().and_then(|it| it.pin.as_ref()) else {
            return Ok(Some(Reason::PinRequired));
        };
        let sql = "
            SELECT count(*) FROM events INDEXED BY events_by_person
            WHERE person = ? AND captured_at > ? AND reason = 'wrong_pin'";
        let since = Millis(now.saturating_sub(PIN_LOCKOUT).unwrap_or(now));
        let wrong: u32 = self.query_one(sql, (person.key, since), |row| row.get(0))?;
        Ok(match &person.profile.pin {
            _ if wrong as usize >= MAX_WRONG_PINS => Some(Reason::TooManyTries),
            Some(own) if own.matches(typed) => None,
            _ => Some(Reason::WrongPin),
        })
    }
}

//! Whatever a node of a fleet seals is refused, or is a message that can be sent on.

#![no_main]

use menshen_fleet::wire::Answer;
use menshen_fleet::wire::Ask;
use menshen_fleet::wire::Batch;
use menshen_fleet::wire::Invitation;
use menshen_fleet::wire::Welcome;
use menshen_access::replica::Record;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn relay<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    if let Ok(message) = rmp_serde::from_slice::<T>(bytes) {
        let again = rmp_serde::to_vec_named(&message).unwrap();
        assert!(rmp_serde::from_slice::<T>(&again).is_ok());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    relay::<Ask>(bytes);
    relay::<Answer>(bytes);
    relay::<Batch>(bytes);
    relay::<Record>(bytes);
    relay::<Welcome>(bytes);
    let _ = Invitation::read(&String::from_utf8_lossy(bytes));
});

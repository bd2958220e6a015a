//! Any fleet message either fails to decode, or can be encoded and decoded again.

#![no_main]

use menshen_access::replica::Record;
use menshen_fleet::wire::{Batch, JoinResponse, JoinToken, RpcRequest, RpcResponse};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn relay<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    if let Ok(message) = rmp_serde::from_slice::<T>(bytes) {
        let again = rmp_serde::to_vec_named(&message).unwrap();
        assert!(rmp_serde::from_slice::<T>(&again).is_ok());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    relay::<RpcRequest>(bytes);
    relay::<RpcResponse>(bytes);
    relay::<Batch>(bytes);
    relay::<Record>(bytes);
    relay::<JoinResponse>(bytes);
    let _ = JoinToken::decode(&String::from_utf8_lossy(bytes));
});

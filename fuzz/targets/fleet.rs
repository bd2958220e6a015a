//! Whatever a node of a fleet seals is refused, or is a message that can be sent on.

#![no_main]

use menshen_fleet::wire::RpcResponse;
use menshen_fleet::wire::RpcRequest;
use menshen_fleet::wire::Batch;
use menshen_fleet::wire::JoinToken;
use menshen_fleet::wire::JoinResponse;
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
    relay::<RpcRequest>(bytes);
    relay::<RpcResponse>(bytes);
    relay::<Batch>(bytes);
    relay::<Record>(bytes);
    relay::<JoinResponse>(bytes);
    let _ = JoinToken::decode(&String::from_utf8_lossy(bytes));
});

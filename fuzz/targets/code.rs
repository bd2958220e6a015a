//! No input matches a card or QR code in a store that has issued none.

#![no_main]

use std::sync::LazyLock;

use menshen_access::{Credential, CredentialKind};
use menshen_store::{Store, StoreSettings};

static STORE: LazyLock<(tempfile::TempDir, Store)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(StoreSettings::in_folder(folder.path()), |_| {}).unwrap();
    (folder, store)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let shown = [CredentialKind::Card, CredentialKind::Qr].map(|kind| Credential {
        pin: None,
        kind,
        text: text.to_owned(),
    });
    let holders = STORE
        .1
        .read(move |db| Ok(shown.map(|it| db.credential_holder(&it, jiff::Timestamp::UNIX_EPOCH))));
    for holder in futures_executor::block_on(holders).unwrap() {
        assert!(holder.unwrap().is_err());
    }
});

//! A name from the config, such as a route's or an origin's, that a record can hold for free.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

#[derive(Debug, PartialEq)]
pub struct Label(pub String);

impl Label {
    /// Equal texts share an address. It takes a lock and is never freed, so call it only to build a route.
    pub fn intern(text: &str) -> &'static Self {
        static ALL: Mutex<BTreeMap<String, &Label>> = Mutex::new(BTreeMap::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(text.to_owned())
            .or_insert_with(|| Box::leak(Self(text.to_owned()).into()))
    }
}

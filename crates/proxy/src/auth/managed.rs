//! One worker's view of the managed keys. It cancels a key's requests when the key is revoked.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use menshen_keys::KeyStore;

use super::{Identity, RevocationToken};

type RouteAndHash = (Rc<str>, [u8; 32]);

pub struct ManagedKeys {
    store: KeyStore,
    /// They are the worker's own, since polling one takes its lock.
    tokens: RefCell<HashMap<RouteAndHash, RevocationToken>>,
}

/// The managed keys on one route.
pub struct ManagedRoute {
    pub keys: Rc<ManagedKeys>,
    pub name: Rc<str>,
    /// Cancelled when the route no longer admits managed keys.
    pub revocation: RevocationToken,
}

impl ManagedKeys {
    pub fn new(store: &KeyStore) -> Rc<Self> {
        Rc::new(Self {
            store: store.clone(),
            tokens: RefCell::default(),
        })
    }

    pub fn follow_revocations(self: &Rc<Self>) -> impl Future<Output = ()> + use<> {
        let (this, mut changes) = (Rc::downgrade(self), self.store.subscribe());
        async move {
            while changes.changed().await.is_ok()
                && let Some(this) = Weak::upgrade(&this)
            {
                let (table, mut tokens) = (this.store.table(), this.tokens.borrow_mut());
                tokens.retain(|(_, hash), token| token.cancel_unless(table.get(hash).is_some()));
            }
        }
    }
}

impl ManagedRoute {
    pub fn find(&self, hash: [u8; 32]) -> Option<Identity> {
        let key = self.keys.store.table().get(&hash)?.clone();
        let mut tokens = self.keys.tokens.borrow_mut();
        let token =
            (tokens.entry((self.name.clone(), hash))).or_insert_with(|| self.revocation.child());
        // The route may have stopped admitting managed keys, and begun again.
        if token.is_revoked() {
            *token = self.revocation.child();
        }
        Some(Identity {
            name: (*key.name).into(),
            revocation: Some(token.clone()),
            managed: Some(key),
        })
    }
}

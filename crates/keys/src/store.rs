//! The keys' file in the data folder, and the table that workers read.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use arc_swap::{ArcSwap, Guard};
use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use menshen_runtime::files::write_atomic;
use menshen_runtime::token::Token;
use proxy_config::ModelPattern;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Allowance, KeyLimits, StoredKey};

pub const KEYS_FILE: &str = "api-keys.json";
const FORMAT: u32 = 1;
/// As many as usage counts separately.
const MAX_KEYS: usize = 10_000;
/// The file goes to an edge in one message.
const MAX_FILE_BYTES: usize = 6 << 20;
/// Revoked keys are listed until this many newer ones have been revoked.
const MAX_REVOKED: usize = 5_000;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is a key called {0} already; revoke it first, or choose another name")]
    Exists(String),
    #[error("there is no key called {0}, or it has been revoked")]
    NotFound(String),
    #[error("{0:#}")]
    Storage(#[from] anyhow::Error),
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    format: u32,
    keys: Vec<StoredKey>,
}

/// A key that has not been revoked.
pub struct ActiveKey {
    pub name: Arc<str>,
    pub limits: KeyLimits,
    pub allowance: Arc<Allowance>,
    models: Vec<ModelPattern>,
}

impl ActiveKey {
    pub fn allows_model(&self, model: &str) -> bool {
        self.models.is_empty() || self.models.iter().any(|it| it.matches(model))
    }
}

#[derive(Default)]
pub struct KeyTable {
    /// In the order of their creation, revoked ones included.
    pub keys: Vec<StoredKey>,
    /// The file's content, and its SHA-256. `None` if there is no file.
    pub file: Option<(String, [u8; 32])>,
    by_hash: HashMap<[u8; 32], Arc<ActiveKey>>,
}

impl KeyTable {
    pub fn get(&self, sha256: &[u8]) -> Option<&Arc<ActiveKey>> {
        self.by_hash.get(sha256)
    }

    pub fn active(&self) -> impl Iterator<Item = &Arc<ActiveKey>> {
        self.by_hash.values()
    }
}

/// The methods that change or reload keys block. The default store is empty and has no file.
#[derive(Clone, Default)]
pub struct KeyStore(Arc<Shared>);

#[derive(Default)]
struct Shared {
    data_dir: PathBuf,
    table: ArcSwap<KeyTable>,
    /// By name. It is held during each change.
    allowances: Mutex<Allowances>,
    changed: watch::Sender<()>,
    is_unsaved: AtomicBool,
}

type Allowances = HashMap<Arc<str>, (Arc<Allowance>, Option<u64>)>;

fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}

fn read_file(data_dir: &Path) -> Result<Option<String>> {
    let file = data_dir.join(KEYS_FILE);
    match fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => (read.map(Some)).with_context(|| format!("cannot read {}", file.display())),
    }
}

fn write_file(data_dir: &Path, text: &str) -> Result<()> {
    let file = data_dir.join(KEYS_FILE);
    write_atomic(&file, text, 0o600).with_context(|| format!("cannot write {}", file.display()))
}

fn parse(text: Option<&str>) -> Result<Vec<StoredKey>> {
    let Some(text) = text else {
        return Ok(Vec::new());
    };
    let KeyFile { format, keys } =
        serde_json::from_str(text).with_context(|| format!("{KEYS_FILE} is damaged"))?;
    ensure!(format <= FORMAT, "a newer release wrote {KEYS_FILE}");
    Ok(keys)
}

fn render(keys: Vec<StoredKey>) -> Result<String> {
    Ok(serde_json::to_string(&KeyFile {
        format: FORMAT,
        keys,
    })?)
}

impl KeyStore {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let store = Self(Arc::new(Shared {
            data_dir: data_dir.to_owned(),
            ..Shared::default()
        }));
        store.reload().map(|()| store)
    }

    pub fn table(&self) -> Guard<Arc<KeyTable>> {
        self.0.table.load()
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    fn lock(&self) -> MutexGuard<'_, Allowances> {
        (self.0.allowances.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in what another process of this node has written.
    pub fn reload(&self) -> Result<()> {
        let mut allowances = self.lock();
        match self.is_saved() {
            true => self.publish(&mut allowances, read_file(&self.0.data_dir)?),
            false => Ok(()),
        }
    }

    /// An edge takes its centre's file. `None` removes every key.
    pub fn replace(&self, text: Option<String>) -> Result<()> {
        let mut allowances = self.lock();
        // Applied first, so that a full disk cannot keep a revoked key alive.
        self.publish(&mut allowances, text.clone())?;
        self.0.is_unsaved.store(true, Relaxed);
        match text {
            Some(text) => write_file(&self.0.data_dir, &text)?,
            None if read_file(&self.0.data_dir)?.is_none() => {}
            None => fs::remove_file(self.0.data_dir.join(KEYS_FILE))?,
        }
        self.0.is_unsaved.store(false, Relaxed);
        Ok(())
    }

    /// False if the last [`Self::replace`] could not write the file.
    pub fn is_saved(&self) -> bool {
        !self.0.is_unsaved.load(Relaxed)
    }

    fn publish(&self, allowances: &mut Allowances, text: Option<String>) -> Result<()> {
        if self.table().file.as_ref().map(|(text, _)| text) == text.as_ref() {
            return Ok(());
        }
        let (keys, mut by_hash) = (parse(text.as_deref())?, HashMap::new());
        for key in keys.iter().filter(|it| it.revoked_at.is_none()) {
            let (name, limits) = (Arc::<str>::from(&*key.name), key.limits.clone());
            let models = (limits.patterns()).map_err(|it| anyhow!("{KEYS_FILE}: {name}: {it}"))?;
            let (allowance, rate) = allowances.entry(name.clone()).or_default();
            if std::mem::replace(rate, limits.tokens_per_minute) != *rate {
                allowance.reset_rate();
            }
            let allowance = allowance.clone();
            by_hash.insert(
                key.sha256,
                ActiveKey {
                    name,
                    limits,
                    allowance,
                    models,
                }
                .into(),
            );
        }
        allowances.retain(|_, (allowance, _)| Arc::strong_count(allowance) > 1);
        let file = text.map(|text| (sha256(text.as_bytes()), text));
        let file = file.map(|(hash, text)| (text, hash));
        self.0.table.store(
            KeyTable {
                keys,
                file,
                by_hash,
            }
            .into(),
        );
        self.0.changed.send_replace(());
        Ok(())
    }

    fn change<T>(
        &self,
        edit: impl FnOnce(&mut Vec<StoredKey>) -> Result<T, KeyError>,
    ) -> Result<T, KeyError> {
        let (mut allowances, data_dir) = (self.lock(), &self.0.data_dir);
        // Two processes share the file during an upgrade.
        let lock =
            File::create(data_dir.join("api-keys.lock")).and_then(|it| it.lock().map(|()| it));
        let _lock = lock.with_context(|| format!("cannot lock {KEYS_FILE}"))?;
        let mut keys = parse(read_file(data_dir)?.as_deref())?;
        let outcome = edit(&mut keys)?;
        let text = render(keys)?;
        write_file(data_dir, &text)?;
        self.publish(&mut allowances, Some(text))?;
        Ok(outcome)
    }

    pub fn create(&self, name: &str, limits: KeyLimits) -> Result<(Token, StoredKey), KeyError> {
        limits.check(name)?;
        let token = Token::generate();
        let key = StoredKey {
            sha256: sha256(token.reveal().as_bytes()),
            created_at: Timestamp::now(),
            revoked_at: None,
            name: name.to_owned(),
            limits,
        };
        self.change(|keys| {
            if find_active(keys, &key.name).is_ok() {
                return Err(KeyError::Exists(key.name));
            }
            keys.push(key.clone());
            check_size(keys).map(|()| (token, key))
        })
    }

    pub fn set_limits(&self, name: &str, limits: KeyLimits) -> Result<StoredKey, KeyError> {
        limits.check(name)?;
        self.change(|keys| {
            let key = find_active(keys, name)?;
            key.limits = limits;
            let key = key.clone();
            check_size(keys).map(|()| key)
        })
    }

    pub fn revoke(&self, name: &str) -> Result<(), KeyError> {
        self.change(|keys| {
            let key = find_active(keys, name)?;
            (key.revoked_at, key.limits) = (Some(Timestamp::now()), KeyLimits::default());
            let revoked = keys.iter().filter_map(|it| it.revoked_at);
            let oldest = revoked
                .clone()
                .min()
                .filter(|_| revoked.count() > MAX_REVOKED);
            keys.retain(|it| oldest.is_none() || it.revoked_at != oldest);
            Ok(())
        })
    }

    /// Brings each key's spending up to date. `read` must first save this process's usage, and then
    /// return the tokens of the day and the month for each name.
    pub fn update_spending(
        &self,
        now: Timestamp,
        read: impl FnOnce() -> Result<HashMap<String, [u64; 2]>>,
    ) -> Result<()> {
        // Also keeps an older reading from replacing a newer one.
        let allowances = self.lock();
        if allowances.is_empty() {
            return Ok(());
        }
        let counted = Vec::from_iter(allowances.values().map(|(it, _)| it.counted()));
        let stored = read()?;
        for ((name, (allowance, rate)), counted) in allowances.iter().zip(counted) {
            let stored = stored.get(&**name).copied().unwrap_or_default();
            allowance.update(stored, counted, *rate, now);
        }
        Ok(())
    }
}

fn find_active<'a>(keys: &'a mut [StoredKey], name: &str) -> Result<&'a mut StoredKey, KeyError> {
    let mut active = keys.iter_mut().filter(|it| it.revoked_at.is_none());
    (active.find(|it| it.name == name)).ok_or_else(|| KeyError::NotFound(name.to_owned()))
}

fn check_size(keys: &[StoredKey]) -> Result<(), KeyError> {
    let active = keys.iter().filter(|it| it.revoked_at.is_none()).count();
    match active <= MAX_KEYS && render(keys.to_vec())?.len() <= MAX_FILE_BYTES {
        true => Ok(()),
        false => Err(KeyError::Invalid(format!(
            "a node holds {MAX_KEYS} keys, in {} MiB with their limits; revoke some first",
            MAX_FILE_BYTES >> 20
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_processes_lose_none_of_each_others_changes() {
        let live = tempfile::tempdir().unwrap();
        let stores = [(); 2].map(|()| KeyStore::open(live.path()).unwrap());
        std::thread::scope(|scope| {
            for (store, prefix) in stores.iter().zip(["a", "b"]) {
                let create = move |it| store.create(&format!("{prefix}{it}"), KeyLimits::default());
                scope.spawn(move || (0..5).for_each(|it| drop(create(it).unwrap())));
            }
        });
        stores[0].revoke("b3").unwrap();

        assert_eq!(
            KeyStore::open(live.path())
                .unwrap()
                .table()
                .active()
                .count(),
            9
        );
    }
}

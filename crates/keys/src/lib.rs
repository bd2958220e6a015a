//! API keys that change without a reload, and what each may spend. Workers read the table and count
//! tokens without a lock.

mod allowance;
mod key;
mod store;

pub use allowance::{ASSUMED_OUTPUT, Allowance, Charge, Denial, Remaining};
pub use key::{Budget, BudgetPeriod, KeyLimits, StoredKey};
pub use store::{ActiveKey, KEYS_FILE, KeyError, KeyStore, KeyTable};

//! Menshen.

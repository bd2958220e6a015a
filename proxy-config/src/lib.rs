//! Menshen's configuration.

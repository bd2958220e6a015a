//! Menshen: a QUIC/HTTP3 streaming edge proxy with face recognition inside it.

pub mod exchange;

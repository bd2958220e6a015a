//! The commands.

pub mod admin_client;
pub mod gates;
pub mod people;
pub mod zones;

//! OSDP (IEC 60839-11-5), in both roles: [`ControlPanel`] polls a reader, and [`Peripheral`] acts as
//! one. It is tested against LibOSDP but not built on it, since that library's Rust binding draws
//! the secure channel's nonces from an unseeded `rand()`, which lets a recorded session be replayed.

mod control_panel;
mod frame;
mod peripheral;
mod secure_channel;
#[cfg(test)]
mod tests;
pub mod wiegand;

pub use control_panel::{ControlPanel, Light, Port, Report};
pub use frame::Deframer;
pub use peripheral::Peripheral;
pub use secure_channel::Key;

mod command {
    pub const POLL: u8 = 0x60;
    pub const ID: u8 = 0x61;
    pub const CAP: u8 = 0x62;
    pub const LSTAT: u8 = 0x64;
    pub const LED: u8 = 0x69;
    pub const BUZ: u8 = 0x6a;
    pub const KEYSET: u8 = 0x75;
    pub const CHLNG: u8 = 0x76;
    pub const SCRYPT: u8 = 0x77;
}

mod reply {
    pub const ACK: u8 = 0x40;
    pub const NAK: u8 = 0x41;
    pub const PDID: u8 = 0x45;
    pub const PDCAP: u8 = 0x46;
    pub const LSTATR: u8 = 0x48;
    pub const RAW: u8 = 0x50;
    pub const FMT: u8 = 0x51;
    pub const KEYPAD: u8 = 0x53;
    pub const CCRYPT: u8 = 0x76;
    pub const RMAC_I: u8 = 0x78;
    pub const BUSY: u8 = 0x79;
}

/// The types of security block.
mod block {
    pub const CHALLENGE: u8 = 0x11;
    pub const CLIENT_CRYPTOGRAM: u8 = 0x12;
    pub const SERVER_CRYPTOGRAM: u8 = 0x13;
    pub const INITIAL_MAC: u8 = 0x14;
    /// For a reply, each of these two is one more.
    pub const SIGNED: u8 = 0x15;
    pub const ENCRYPTED: u8 = 0x17;
}

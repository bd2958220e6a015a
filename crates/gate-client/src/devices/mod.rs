//! What a gate is wired to: its camera, its readers and its relay.

pub mod camera;
mod frame_folder;
mod mjpeg;
pub mod readers;
pub mod relay;

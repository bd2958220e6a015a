//! What a gate is wired to: its camera, readers, relay, door contact and exit button. Every call
//! blocks. Nothing here knows of nodes or decisions.

pub mod camera;
pub mod contact;
mod device_url;
pub mod gpio;
mod http_device;
pub mod line_reader;
pub mod osdp;
pub mod photo_file;
pub mod relay;
mod relay_timer;

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use device_url::{DeviceUrl, WrongLogin};

/// A pipe, a socket or a device, and not a file.
pub fn is_device(path: &Path) -> bool {
    std::fs::metadata(path)
        .map(|it| it.file_type())
        .is_ok_and(|it| it.is_fifo() || it.is_char_device() || it.is_socket())
}

/// A panic on one device's thread must not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Ends the process when an essential task or thread panics.
//!
//! A panic in a connection, or in a job of the engine, the store or a codec, fails only that one.
//! Losing an essential task would leave a process that looks alive but does half its work, so the
//! process exits for its supervisor to restart it. The store is crash-safe.

use std::io::Write;

/// Hold one for as long as an essential task or thread runs.
pub struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = writeln!(
                std::io::stderr(),
                "error: the node cannot go on after that panic"
            );
            // Exit, because `abort` could leave faces in a core dump.
            std::process::exit(1);
        }
    }
}

pub async fn abort_on_panic<T>(task: impl Future<Output = T>) -> T {
    let _abort_on_panic = AbortOnPanic;
    task.await
}

/// For tests: panics once when a file of this name appears in the folder `MENSHEN_FAULTS`. It does
/// nothing in a release build.
#[inline]
pub fn fail_point(name: &str) {
    if cfg!(debug_assertions)
        && let Some(folder) = std::env::var_os("MENSHEN_FAULTS")
        && std::fs::remove_file(std::path::Path::new(&folder).join(name)).is_ok()
    {
        panic!("a fault was asked for: {name}");
    }
}

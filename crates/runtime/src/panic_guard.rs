//! What a panic costs.
//!
//! In a connection, or a job of the engine, the store or a codec, it costs that alone. In a task or
//! thread that the node cannot do without, it would leave a process that looks alive and does half
//! its work. So that ends the process, for its supervisor to start again: the store is made for a crash.

use std::io::Write;

/// Hold one for as long as such a task or thread runs.
pub struct Vital;

impl Drop for Vital {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = writeln!(
                std::io::stderr(),
                "error: the node cannot go on after that panic"
            );
            // An abort could leave faces in a core file.
            std::process::exit(1);
        }
    }
}

pub async fn vital<T>(task: impl Future<Output = T>) -> T {
    let _vital = Vital;
    task.await
}

/// For tests: panics once, after a file of this name appears in the folder `MENSHEN_FAULTS`. A release
/// build has no such thing.
#[inline]
pub fn fault(name: &str) {
    if cfg!(debug_assertions)
        && let Some(folder) = std::env::var_os("MENSHEN_FAULTS")
        && std::fs::remove_file(std::path::Path::new(&folder).join(name)).is_ok()
    {
        panic!("a fault was asked for: {name}");
    }
}

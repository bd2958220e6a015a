//! The `menshen` binary.

use std::process::ExitCode;

/// With glibc's allocator the tuned detector is 3.5 times slower.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    menshen::main()
}

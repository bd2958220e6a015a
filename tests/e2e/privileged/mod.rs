//! Tests that need root, and so are ignored unless they are asked for.

mod full_disk;
mod namespaces;

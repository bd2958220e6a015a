//! Tests that need root, and so are ignored unless they are asked for.

mod namespaces;

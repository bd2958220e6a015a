//! Tests that need root, and so are ignored unless they are asked for.

mod fleet;
mod full_disk;
mod gate_day;
mod gate_marks;
mod marks;
mod memory_cap;
mod namespaces;
mod offload;
mod slow_link;
mod tcp_loss;
mod uplinks;

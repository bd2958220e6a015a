//! Isolated benchmarks.

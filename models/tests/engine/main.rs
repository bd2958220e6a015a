//! The engine from outside: against the reference's outputs, awkward photos and broken files.

mod golden;
mod photos;
mod support;

//! The commands, run as a user would.

mod check;
mod explain;
mod first_light;
mod models;
mod serve;
mod tour;

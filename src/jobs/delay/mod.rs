//! Publishing for later.

mod api;
mod gate;
mod ladder;
mod route;
mod trial;

pub use api::MAX_DELAY;

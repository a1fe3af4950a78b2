//! Carries out one plan on this host.

pub mod engine;
pub mod failure;
pub mod image;
pub mod kept;
pub mod origins;
pub mod overrides;
pub mod path_state;
pub mod preview;
pub mod snapshot;
mod stamps;
pub mod steps;

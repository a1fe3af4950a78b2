//! Rehearsal: a throw-away host, and stand-ins for what an instance finds around it.
//!
//! The black-box tests run on the same host, against the same services.

pub mod cloud;
pub mod sandbox;
pub mod stand_in;

use std::path::PathBuf;
use std::process::ExitCode;

/// Acts as one of a throw-away host's own programs, if called by the name of one.
pub fn stand_in() -> Option<ExitCode> {
    let program = PathBuf::from(std::env::args_os().next()?);
    let name = program.file_name()?.to_str()?;
    sandbox::init::main(name).or_else(|| stand_in::main(name))
}

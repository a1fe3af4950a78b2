//! Configures a host from CloudFormation metadata, and signals the result.
//!
//! Each area imports only from those after it in this order: `cli`, `rehearse` and `laptop`,
//! `lifecycle`, `apply`, `cloud`, then `host` and `template`, then `spec`. `docs/architecture.md`
//! describes them. Other systems than Linux get only the commands that read templates or stacks.

// Much of `spec` and `cloud`, and some of `template`, serves only the areas that are left out there.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[cfg(target_os = "linux")]
mod apply;
#[cfg_attr(not(target_os = "linux"), path = "cli/portable.rs")]
mod cli;
mod cloud;
#[cfg_attr(not(target_os = "linux"), path = "host/portable.rs")]
mod host;
mod laptop;
#[cfg(target_os = "linux")]
mod lifecycle;
#[cfg(target_os = "linux")]
mod rehearse;
mod spec;
mod template;

/// Also acts as the classic tools, if it is called by their names.
pub fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    host::nss::pin();
    #[cfg(target_os = "linux")]
    host::heap::share();
    cli::main()
}

/// The throw-away host and the fake AWS, on which the black-box tests are built.
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod for_tests {
    pub use crate::rehearse::{fake_aws, sandbox};
}

//! The command line: turns flags into requests, and results into text and an exit status.

mod render;
mod template_args;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Configures a host from CloudFormation metadata, and signals the result.
#[derive(Parser)]
#[command(name = "cfn-agent", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a resource's metadata as the stack would deliver it
    Render(render::Args),
}

pub fn main() -> ExitCode {
    if let Some(status) = crate::rehearse::stand_in() {
        return status;
    }
    match Cli::parse().command {
        Command::Render(args) => render::main(args),
    }
}

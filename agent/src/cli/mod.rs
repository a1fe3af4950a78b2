//! The command line: turns flags into requests, and results into text and an exit status.

mod install;
mod package_tree;
mod render;
mod template_args;
mod r#try;
mod uninstall;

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
    /// Install this binary, the four familiar names, the systemd units and the manual
    Install(install::Args),
    /// Undo `install`, and bring back what it set aside
    Uninstall(uninstall::Args),
    #[command(hide = true)]
    PackageTree(package_tree::Args),
    /// Rehearse a template's UserData on a throw-away copy of this machine, with no AWS account
    Try(r#try::Args),
}

pub fn main() -> ExitCode {
    if let Some(status) = crate::rehearse::stand_in() {
        return status;
    }
    match Cli::parse().command {
        Command::Render(args) => render::main(args),
        Command::Install(args) => install::main(args),
        Command::Uninstall(args) => uninstall::main(args),
        Command::PackageTree(args) => package_tree::main(args),
        Command::Try(args) => r#try::main(args),
    }
}

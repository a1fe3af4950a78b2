//! `cfn-agent render`: a resource's metadata as the stack would deliver it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::template_args::TemplateArgs;
use crate::template::{Stack, Unknown};

#[derive(clap::Args)]
pub struct Args {
    /// A template or a bare metadata file, in JSON or YAML; - for standard input
    template: PathBuf,

    #[command(flatten)]
    input: TemplateArgs,
}

pub fn main(args: Args) -> ExitCode {
    match render(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn render(args: &Args) -> Result<()> {
    let (template, values) = args.input.load(&args.template)?;
    let stack = Stack::new(&template, &values, Unknown::Required)?;
    let metadata = stack.metadata(&stack.choose(args.input.resource.as_deref())?)?;
    for assumption in stack.assumptions() {
        let _ = writeln!(io::stderr(), "note: {assumption}");
    }
    match writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&metadata)?) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the metadata"),
    }
}

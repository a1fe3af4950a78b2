//! `cfn-agent render`: a resource's metadata as the stack would deliver it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::template_args::{TemplateArgs, exit_status, print};
use crate::template::{Stack, Unknown};

#[derive(clap::Args)]
pub struct Args {
    /// A template or a bare metadata file, in JSON or YAML; - for standard input
    template: PathBuf,

    #[command(flatten)]
    input: TemplateArgs,
}

pub fn main(args: Args) -> ExitCode {
    exit_status(render(&args))
}

fn render(args: &Args) -> Result<ExitCode> {
    let (template, values) = args.input.load(&args.template)?;
    let stack = Stack::new(&template, &values, Unknown::Required)?;
    let metadata = stack.metadata(&stack.choose(args.input.resource.as_deref())?)?;
    for assumption in stack.assumptions() {
        let _ = writeln!(io::stderr(), "note: {assumption}");
    }
    print(&serde_json::to_string_pretty(&metadata)?)?;
    Ok(ExitCode::SUCCESS)
}

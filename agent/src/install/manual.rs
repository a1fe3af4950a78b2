//! Man pages and shell completions, made from the same definitions that parse the command line.

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, Command};
use clap_complete::Shell;
use clap_mangen::Man;

use super::layout::Entry;
use crate::optparse::Tool;
use crate::tools;

/// The pages and completions of the agent and of the familiar tools.
pub fn entries(agent: Command) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for program in tools::ALL.iter().map(described).chain([agent]) {
        let mut program = program.disable_help_subcommand(true);
        program.build();
        for command in [&program].into_iter().chain(program.get_subcommands()) {
            if !command.is_hide_set() {
                entries.push(page(command)?);
            }
        }
        let name = program.get_name().to_owned();
        for (shell, path) in [
            (Shell::Bash, format!("/usr/share/bash-completion/completions/{name}")),
            (Shell::Zsh, format!("/usr/share/zsh/site-functions/_{name}")),
            (Shell::Fish, format!("/usr/share/fish/vendor_completions.d/{name}.fish")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, &name, &mut script);
            entries.push(Entry::file(path, script, 0o644));
        }
    }
    Ok(entries)
}

/// A tool in clap's terms. Good for describing it only: clap would not parse its quirks.
fn described(tool: &Tool) -> Command {
    let flags = tool.flags().map(|flag| {
        let action = if flag.value.is_some() { ArgAction::Set } else { ArgAction::SetTrue };
        Arg::new(flag.long)
            .long(flag.long)
            .short(flag.short)
            .value_name(flag.value)
            .help(flag.help)
            .action(action)
    });
    let operand = tool
        .usage
        .strip_prefix("[options] ")
        .map(|operand| Arg::new(operand.trim_matches(['[', ']'])));
    Command::new(tool.name).about(tool.about).disable_help_flag(true).args(flags).args(operand)
}

fn page(command: &Command) -> Result<Entry> {
    let man = Man::new(command.clone()).source(concat!("cfn-agent ", env!("CARGO_PKG_VERSION")));
    let name = man.get_filename();
    let mut text = Vec::new();
    man.render(&mut text).with_context(|| format!("making the man page {name}"))?;
    Ok(Entry::file(format!("/usr/share/man/man1/{name}"), text, 0o644))
}

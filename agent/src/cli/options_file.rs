//! The files in `/etc/cfn` that hold a unit's flags: shell-style words, with `#` comments.

use std::io::ErrorKind;

use anyhow::{Context, Result, anyhow};
use clap::{Args, Command, FromArgMatches};

/// Parses the file's flags, then `more`. A missing file has none.
pub fn parse<T: Args + FromArgMatches>(
    path: &'static str,
    more: impl IntoIterator<Item = std::ffi::OsString>,
) -> Result<T> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text.with_context(|| format!("could not read {path}"))?,
    };
    let words = words_of(&text).with_context(|| path)?.into_iter().map(Into::into).chain(more);
    let command = T::augment_args(Command::new(path)).no_binary_name(true).disable_help_flag(true);
    command.try_get_matches_from(words).and_then(|matches| T::from_arg_matches(&matches)).map_err(
        |error| {
            let text = error.to_string();
            let explanation =
                text.split("\n\nUsage:").next().unwrap_or_default().trim_start_matches("error: ");
            anyhow!("{path}: {}", explanation.split_whitespace().collect::<Vec<_>>().join(" "))
        },
    )
}

fn words_of(text: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for (index, line) in text.split(['\n', '\r']).enumerate() {
        // People paste the flags of a command line, continuations and all.
        let line = line.trim_end().strip_suffix('\\').unwrap_or(line);
        words.extend(
            shlex::split(line)
                .with_context(|| format!("line {}: a quote is not closed", index + 1))?,
        );
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_flags_as_people_save_them() {
        let words = words_of(
            "\u{feff}# the web tier's\r\n--stack a \\\r\n  --wait-for 'cmd:test -e /x' # ready\r\n",
        )
        .unwrap();
        assert_eq!(words, ["--stack", "a", "--wait-for", "cmd:test -e /x"]);
        assert_eq!(words_of("# old Mac\r-v\r").unwrap(), ["-v"]);
        assert_eq!(
            words_of("-v\n--id 'a").unwrap_err().to_string(),
            "line 2: a quote is not closed"
        );
    }
}

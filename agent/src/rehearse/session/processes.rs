//! The processes of a throw-away host.

use std::fs;

use anyhow::Result;

const LONGEST: usize = 70;
/// The agent leaves one beside each daemon, to read its output.
const DRAINER: &str = "cfn-agent drain";

/// Their command lines, oldest first, without the host's own first process. Call it on the host.
pub fn list() -> Result<Vec<String>> {
    let mut ids: Vec<u32> = fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    ids.sort_unstable();
    let command_line = |id: u32| {
        let words = fs::read(format!("/proc/{id}/cmdline")).ok()?;
        let line: String = String::from_utf8_lossy(&words)
            .replace(char::is_control, " ")
            .trim()
            .chars()
            .take(LONGEST)
            .collect();
        // That of a process that has ended is empty.
        (!line.is_empty() && !line.starts_with(DRAINER)).then_some(line)
    };
    Ok(ids.into_iter().filter(|&id| id != 1).filter_map(command_line).collect())
}

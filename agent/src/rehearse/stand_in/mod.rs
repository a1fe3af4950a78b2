//! Programs that would act on the machine itself. On a throw-away host they only record what was asked.

mod systemctl;
mod unit;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

/// Exists only on a throw-away host.
pub const STATE: &str = "/run/cfn-rehearsal";
/// What has happened, one event a line.
const EVENTS: &str = "/run/cfn-rehearsal/events";
/// Exists once the host has been told to go down at once.
const GOING_DOWN: &str = "/run/cfn-rehearsal/going-down";

pub const PROGRAMS: [&str; 12] = [
    "systemctl",
    "service",
    "chkconfig",
    "update-rc.d",
    "reboot",
    "poweroff",
    "halt",
    "shutdown",
    "hostnamectl",
    "timedatectl",
    "modprobe",
    "swapon",
];

pub fn main(name: &str) -> Option<ExitCode> {
    if !PROGRAMS.contains(&name) || !Path::new(STATE).is_dir() {
        return None;
    }
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    Some(ExitCode::from(act(name, &arguments).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{error}");
        1
    })))
}

/// The events so far. Call it on the throw-away host.
pub fn events() -> Vec<String> {
    fs::read_to_string(EVENTS).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// Whether a real host would now be going down. Call it on the throw-away host.
pub fn going_down() -> bool {
    Path::new(GOING_DOWN).exists()
}

fn act(name: &str, arguments: &[&str]) -> io::Result<u8> {
    match (name, arguments) {
        ("systemctl", _) => systemctl::main(arguments),
        ("service", [unit, verb, ..]) => systemctl::main(&[verb, unit]),
        ("chkconfig", [.., unit, "on"]) | ("update-rc.d", [.., unit, "enable" | "defaults"]) => {
            systemctl::main(&["enable", unit])
        }
        ("chkconfig", [.., unit, "off"]) | ("update-rc.d", [.., unit, "disable" | "remove"]) => {
            systemctl::main(&["disable", unit])
        }
        ("chkconfig", [unit]) if !unit.starts_with('-') => {
            systemctl::main(&["is-enabled", "--quiet", unit])
        }
        ("reboot" | "poweroff" | "halt", _) => go_down(name),
        ("shutdown", _) if arguments.iter().any(|word| matches!(*word, "now" | "0" | "+0")) => {
            go_down(if arguments.iter().any(|word| matches!(*word, "-r" | "--reboot")) {
                "reboot"
            } else {
                "poweroff"
            })
        }
        _ => only_record(name, arguments),
    }
}

fn go_down(how: &str) -> io::Result<u8> {
    record(&format!("{how} requested"))?;
    fs::write(GOING_DOWN, how).map(|()| 0)
}

fn only_record(name: &str, arguments: &[&str]) -> io::Result<u8> {
    record(&format!("not run: {name} {}", arguments.join(" "))).map(|()| 0)
}

fn record(event: &str) -> io::Result<()> {
    let line = format!("{}\n", event.trim_end().replace('\n', " "));
    OpenOptions::new().create(true).append(true).open(EVENTS)?.write_all(line.as_bytes())
}

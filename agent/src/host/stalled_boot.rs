//! Ends the one deadlock that waiting for `cfn-configured.target` can cause.
//!
//! `multi-user.target` waits for every unit that it wants. If one of those waits for the host to be
//! configured, neither UserData nor the boot service can start, as both come after that target.
//! No unit file can say "all but those", so the waiting side lets the target go ahead.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::systemd::systemctl;

const TARGET: &str = "multi-user.target";
const WAIT_UNIT: &str = "cfn-configured-wait.service";
const POLL: Duration = Duration::from_millis(250);

/// Returns when `multi-user.target` is reached, which it brings about once only we hold it up.
pub fn release() -> Result<()> {
    let mut previous = String::new();
    loop {
        let listed = systemctl(&["list-jobs", "--no-legend", "--full"])?;
        match progress(&listed.stdout) {
            Progress::Reached if listed.status.success() => return Ok(()),
            // Seen twice, since between one job's end and the next one's start nothing runs either.
            Progress::Stalled if listed.stdout == previous => break,
            _ => previous = listed.stdout,
        }
        thread::sleep(POLL);
    }
    // This is merged into the target's waiting job, which then disregards its ordering.
    let started = systemctl(&["start", "--no-block", "--job-mode=ignore-dependencies", TARGET])?;
    ensure!(started.status.success(), "could not release {TARGET}: {}", started.stderr.trim());
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Progress {
    Reached,
    Moving,
    Stalled,
}

fn progress(jobs: &str) -> Progress {
    let (mut awaited, mut moving) = (false, false);
    for line in jobs.lines() {
        if let [_id, unit, kind, state] = Vec::from_iter(line.split_whitespace())[..] {
            awaited |= unit == TARGET && kind == "start";
            moving |= state == "running" && unit != WAIT_UNIT;
        }
    }
    match (awaited, moving) {
        (false, _) => Progress::Reached,
        (true, true) => Progress::Moving,
        (true, false) => Progress::Stalled,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_start_that_nothing_else_holds_up_is_stalled() {
        let ours = "7 cfn-configured-wait.service start running\n8 app.service start waiting\n";
        for (others, expected) in [
            ("", Progress::Reached),
            ("1 multi-user.target stop waiting", Progress::Reached),
            ("1 multi-user.target start waiting", Progress::Stalled),
            ("1 multi-user.target start waiting\n2 db.service start running", Progress::Moving),
        ] {
            assert_eq!(progress(&format!("{ours}{others}")), expected, "{others}");
        }
    }
}

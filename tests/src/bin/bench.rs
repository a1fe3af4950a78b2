//! Times typical jobs on throw-away hosts. `tests/bench/run` builds and runs it.
//!
//! Each argument is a folder with `cfn-agent`, or with `cfn-init` and `cfn-signal`. The first is
//! measured. Each of the others is compared with it, and so are the plain tools that a job names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cfn_agent_tests::host::Host;

const JOBS: &str =
    concat!(include_str!("../../bench/application.sh"), include_str!("../../bench/jobs.sh"));
const REPEATS: usize = 5;

struct Measured {
    seconds: f64,
    megabytes: f64,
}

fn main() -> Result<()> {
    let folders: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [ours, others @ ..] = &folders[..] else {
        bail!("usage: bench FOLDER [FOLDER_TO_COMPARE...]")
    };
    let wanted = std::env::var("JOB").unwrap_or_default();
    let names = JOBS.lines().filter_map(|line| line.strip_prefix("job_")?.strip_suffix("() {"));
    for job in names.filter(|job| job.contains(&wanted)) {
        let host = Host::start()?;
        install(&host, ours)?;
        host.shell(&format!("{JOBS}\nprepare {job}"))?;
        let own = median(&host, "measure").with_context(|| format!("the job {job} failed"))?;
        println!("{job:<20} {:>7.3} s {:>6.1} MB", own.seconds, own.megabytes);
        let compare = |name: &str, Measured { seconds, megabytes }| {
            let times = seconds / own.seconds;
            println!("{:<20} {seconds:>7.3} s {megabytes:>6.1} MB {times:>6.2}x  {name}", "");
        };
        if host.read("/run/test/plain-command").is_ok() {
            compare("plain tools", median(&host, "measure plain-")?);
        }
        for folder in others {
            install(&host, folder)?;
            let name = folder.display().to_string();
            match median(&host, "measure") {
                Ok(measured) => compare(&name, measured),
                // The original cannot read every format.
                Err(error) => println!("{:<20} {name} fails: {}", "", last_line(&error)),
            }
        }
    }
    Ok(())
}

fn last_line(error: &anyhow::Error) -> String {
    error.to_string().lines().last().unwrap_or_default().to_owned()
}

fn install(host: &Host, folder: &Path) -> Result<()> {
    for tool in ["cfn-init", "cfn-signal"] {
        let program = fs::read(folder.join(tool))
            .or_else(|_| fs::read(folder.join("cfn-agent")))
            .with_context(|| format!("{} has no tools", folder.display()))?;
        host.write(&format!("/opt/measured/{tool}"), &program)?;
    }
    Ok(())
}

/// The run with the median time.
fn median(host: &Host, command: &str) -> Result<Measured> {
    let once = || {
        let printed = host.shell(&format!("{JOBS}\n{command}"))?;
        let numbers: Vec<f64> =
            printed.split_whitespace().map_while(|word| word.parse().ok()).collect();
        let [began, ended, kilobytes] = numbers[..] else { bail!("{printed}") };
        Ok(Measured { seconds: ended - began, megabytes: kilobytes / 1024.0 })
    };
    let mut runs: Vec<Measured> =
        std::iter::repeat_with(once).take(REPEATS).collect::<Result<_>>()?;
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(runs.swap_remove(REPEATS / 2))
}

//! Times typical jobs on throw-away hosts. `tests/bench/run` builds and runs it.
//!
//! Each argument is a folder with `cfn-agent`, or with `cfn-init` and `cfn-signal`. The first is
//! measured, and each of the others is compared with it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cfn_agent_tests::host::Host;

const JOBS: &str = include_str!("../../bench/jobs.sh");
const REPEATS: usize = 5;

struct Measured {
    seconds: f64,
    megabytes: f64,
}

fn main() -> Result<()> {
    let folders: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    ensure!(!folders.is_empty(), "usage: bench FOLDER [FOLDER_TO_COMPARE...]");
    let wanted = std::env::var("JOB").unwrap_or_default();
    let names = JOBS.lines().filter_map(|line| line.strip_prefix("job_")?.strip_suffix("() {"));
    println!(
        "{:<20} {}",
        "job",
        folders.iter().map(|folder| format!("{:<31}", folder.display())).collect::<String>()
    );
    for job in names.filter(|job| job.contains(&wanted)) {
        let results: Vec<Measured> = folders
            .iter()
            .map(|folder| {
                measure(job, folder).with_context(|| format!("{job} with {}", folder.display()))
            })
            .collect::<Result<_>>()?;
        let cell = |Measured { seconds, megabytes }: &Measured| {
            format!(
                "{seconds:>7.3} s {megabytes:>6.1} MB {:>6.1}x    ",
                seconds / results[0].seconds
            )
        };
        println!("{job:<20} {}", results.iter().map(cell).collect::<String>());
    }
    Ok(())
}

/// The run with the median time.
fn measure(job: &str, folder: &Path) -> Result<Measured> {
    let host = Host::start()?;
    for tool in ["cfn-init", "cfn-signal"] {
        let program = fs::read(folder.join(tool))
            .or_else(|_| fs::read(folder.join("cfn-agent")))
            .context("the folder has no tools")?;
        host.write(&format!("/opt/measured/{tool}"), &program)?;
    }
    host.shell(&format!("{JOBS}\nprepare {job}"))?;
    let once = || {
        let printed = host.shell(&format!("{JOBS}\nmeasure"))?;
        let numbers: Vec<f64> =
            printed.split_whitespace().map_while(|word| word.parse().ok()).collect();
        let [began, ended, kilobytes] = numbers[..] else { anyhow::bail!("{printed}") };
        Ok(Measured { seconds: ended - began, megabytes: kilobytes / 1024.0 })
    };
    let mut runs: Vec<Measured> =
        std::iter::repeat_with(once).take(REPEATS).collect::<Result<_>>()?;
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(runs.swap_remove(REPEATS / 2))
}

//! Asks systemd about units, through `systemctl`. Every call is bounded in time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::process::{self, Captured, Finished, Process};

/// Longer than the 90 s for which systemd may stall during a reload.
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
/// A unit sets its own limit; this one is for a unit that has none.
pub const JOB_TIMEOUT: Duration = Duration::from_secs(3600);

/// They are reached only when our run is over.
const CONFIGURED_UNITS: [&str; 2] = ["cfn-configured.target", "cfn-configured-wait.service"];
/// It waits for UserData, which newer cloud-init runs under another unit's name.
const USER_DATA_UNIT: &str = "cloud-final.service";

/// Whether systemd is this host's running init.
pub fn is_booted() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

fn command() -> Result<Process> {
    Ok(Process::new(
        process::find("systemctl").context("SystemD is not available on the instance")?,
    ))
}

/// For queries and quick changes. The output is not logged.
pub fn systemctl(args: &[&str]) -> Result<Captured> {
    command()?.args(args).timeout(QUERY_TIMEOUT).capture()
}

/// For changes that wait for a unit. The output goes to the log.
pub fn run_job(args: &[&str]) -> Result<Finished> {
    command()?.args(args).titled(format!("systemctl {}", args.join(" "))).timeout(JOB_TIMEOUT).run()
}

/// What a unit logged last in this boot; empty if that cannot be read.
pub fn last_logged(unit: &str) -> String {
    let read = || {
        Process::new(process::find("journalctl")?)
            .args(["--boot", "--quiet", "--no-pager", "--lines=12", &format!("--unit={unit}")])
            .timeout(Duration::from_secs(10))
            .capture()
            .ok()
    };
    read().map(|journal| journal.stdout).unwrap_or_default()
}

/// A unit's properties; one that systemd did not give is empty.
#[derive(Debug, Default, Clone)]
pub struct Unit(BTreeMap<String, String>);

impl Unit {
    const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,MainPID,NeedDaemonReload,SourcePath,After,Wants,Requires,BindsTo";

    pub fn show(name: &str) -> Result<Self> {
        Ok(Self::show_all(&[name])?.into_iter().next().unwrap_or_default())
    }

    fn show_all(names: &[&str]) -> Result<Vec<Self>> {
        let shown = systemctl(&[&["show", Self::PROPERTIES, "--"], names].concat())?;
        Ok(shown.stdout.split("\n\n").map(Self::parse).collect())
    }

    fn parse(block: &str) -> Self {
        let pairs = block.lines().filter_map(|line| line.split_once('='));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    pub fn exists(&self) -> bool {
        !matches!(self.get("LoadState"), "" | "not-found")
    }

    /// Whether systemd made the unit from an init script.
    pub fn is_generated_from_script(&self) -> bool {
        self.get("SourcePath").contains("/init.d/")
    }

    pub fn needs_reload(&self) -> bool {
        !self.exists() || self.get("NeedDaemonReload") == "yes"
    }

    pub fn main_process(&self) -> Option<u32> {
        self.get("MainPID").parse().ok().filter(|pid| *pid != 0)
    }

    /// Whether this very process belongs to the unit.
    pub fn contains_us(&self) -> bool {
        own_unit().is_some_and(|own| own == self.get("Id"))
    }

    /// Whether its start is ordered after something that waits for us, so that waiting for it in
    /// turn would never end.
    pub fn starts_after_us(&self) -> Result<bool> {
        if self.get("After").is_empty() {
            return Ok(false);
        }
        let listed = systemctl(&["list-jobs", "--no-legend", "--full"])?.stdout;
        let jobs = listed.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
        self.follows(&jobs, own_unit().as_deref(), Self::show_all)
    }

    /// Walks back along `After=`, through the units that have a job or would get one.
    fn follows(
        &self,
        jobs: &BTreeSet<&str>,
        own: Option<&str>,
        show: impl Fn(&[&str]) -> Result<Vec<Self>>,
    ) -> Result<bool> {
        let waits_for_us = |name: &str| {
            CONFIGURED_UNITS.contains(&name)
                || (jobs.contains(name) && (name == USER_DATA_UNIT || Some(name) == own))
        };
        let mut seen = BTreeSet::new();
        let mut pulled_in = BTreeSet::new();
        let mut pending = vec![self.clone()];
        while !pending.is_empty() {
            let named =
                |property| pending.iter().flat_map(move |u| u.get(property).split_whitespace());
            pulled_in.extend(
                ["Wants", "Requires", "BindsTo"].into_iter().flat_map(named).map(String::from),
            );
            let earlier: Vec<&str> = named("After")
                .filter(|name| jobs.contains(name) || pulled_in.contains(*name))
                .filter(|name| seen.insert(name.to_string()))
                .collect();
            if earlier.is_empty() {
                break;
            }
            pending = show(&earlier)?;
            pending.retain(|unit| {
                unit.get("ActiveState") != "active" || jobs.contains(unit.get("Id"))
            });
            if pending.iter().any(|unit| waits_for_us(unit.get("Id"))) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The service that this process runs under.
pub fn own_unit() -> Option<String> {
    unit_in(&std::fs::read_to_string("/proc/self/cgroup").ok()?).map(Into::into)
}

fn unit_in(cgroups: &str) -> Option<&str> {
    let path_after = |prefix| cgroups.lines().find_map(|line| Some(line.split_once(prefix)?.1));
    let path = path_after(":name=systemd:").or_else(|| path_after("0::"))?;
    path.split('/').find(|part| part.ends_with(".service"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_its_unit_under_either_kind_of_cgroup() {
        assert_eq!(unit_in("0::/system.slice/cfn-hup.service\n"), Some("cfn-hup.service"));
        assert_eq!(
            unit_in("2:cpu:/\n1:name=systemd:/system.slice/a.service\n0::/\n"),
            Some("a.service")
        );
        assert_eq!(unit_in("0::/user.slice/user-0.slice/session-1.scope\n"), None);
    }

    #[test]
    fn knows_which_starts_would_wait_for_us() {
        let show = |names: &[&str]| {
            let unit = |name: &&str| {
                let properties = match *name {
                    "ecs" => "After=cloud-final.service",
                    "cloud-init.target" => "After=cloud-final.service",
                    "basic.target" => "ActiveState=active\nAfter=cloud-final.service",
                    "loop" => "After=loop\nWants=loop",
                    _ => "",
                };
                Unit::parse(&format!("Id={name}\n{properties}"))
            };
            Ok(names.iter().map(unit).collect())
        };
        let booting =
            BTreeSet::from(["cloud-final.service", "cloud-init.target", "setup", "other"]);
        for (unit, while_booting, later) in [
            ("After=cloud-final.service", true, false),
            ("After=cloud-init.target", true, false),
            ("After=setup", true, false),
            ("After=ecs\nRequires=ecs", true, false),
            ("After=cfn-configured.target\nWants=cfn-configured.target", true, true),
            ("After=ecs other", false, false),
            ("After=basic.target loop\nRequires=basic.target loop", false, false),
        ] {
            let follows = |jobs| Unit::parse(unit).follows(jobs, Some("setup"), show).unwrap();
            assert_eq!(
                (follows(&booting), follows(&BTreeSet::new())),
                (while_booting, later),
                "{unit}"
            );
        }
    }
}

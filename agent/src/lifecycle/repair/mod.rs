//! `check --fix`: makes the host again what the last run left, as far as that takes no command.

mod archives;
mod folders;
mod mender;
mod paths;
mod steps;

use std::collections::HashSet;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Result;

use self::mender::{Mender, Work};
use crate::apply::steps::{Context, SecretSupply};
use crate::cloud::download::{Downloader, SignAs};
use crate::cloud::vault::Vault;
use crate::cloud::{Budget, Cloud};
use crate::host::identity;
use crate::host::lock::Lock;
use crate::lifecycle::check::{self, Difference, Kind};
use crate::lifecycle::journal::{Application, Journal, Outcome, State};
use crate::lifecycle::rotation;
use crate::spec::config::Init;
use crate::spec::plan::Plan;

#[derive(Default)]
pub struct Report {
    /// The drift that is gone, and the restarts.
    pub repairs: Vec<Difference>,
    /// What `check` finds afterwards.
    pub findings: Vec<Difference>,
}

/// A repair may take as long as the run was allowed. After that `give_up` is called, from another thread.
pub fn this_host(
    cloud: &Cloud,
    offline: bool,
    give_up: Box<dyn FnOnce(Duration) + Send>,
) -> Result<Report> {
    let _lock = Lock::wait()?;
    let mut journal = Journal::of_this_host(cloud)?.for_writing();
    let before = check::compare(cloud, journal.state(), offline);
    let mut report = Report::default();
    match repairable(journal.state()) {
        Ok(last) if before.iter().any(|it| it.kind == Kind::Drift) => {
            let last = last.clone();
            let work = {
                let _deadline = call_after(last.request().timeout(), give_up)?;
                mend(cloud, &last, &mut journal)?
            };
            let after = check::compare(cloud, journal.state(), offline);
            report = compare_findings(before, after, &work);
        }
        Ok(_) => report.findings = before,
        Err(why) => {
            report.findings = before;
            let faults = report.findings.iter_mut();
            for finding in faults.filter(|it| matches!(it.kind, Kind::Failed | Kind::Drift)) {
                finding.obstacle = Some(why.to_owned());
            }
        }
    }
    for finding in report.findings.iter_mut().filter(|it| it.kind == Kind::OutOfDate) {
        finding.obstacle = Some("that takes an update, which is left to `cfn-agent watch`".into());
    }
    Ok(report)
}

/// The application whose result is to be brought back, or why there is none.
fn repairable(state: &State) -> Result<&Application, &'static str> {
    if state.upkeep.is_torn_down {
        return Err("only `cfn-agent run` configures this host again");
    }
    // What a failed one left may be the very fault, and the drift somebody's cure.
    let last = state.application.as_ref().filter(|it| it.outcome == Some(Outcome::Success));
    last.ok_or("nothing is repaired until a run or an update has succeeded")
}

fn mend(cloud: &Cloud, last: &Application, journal: &mut Journal) -> Result<Work> {
    let (Some(fetched), Some(snapshot)) = (&last.fetched, &last.snapshot) else {
        return Ok(Work::default());
    };
    let (request, init) = (last.request(), Init::read(&fetched.metadata).unwrap_or_default());
    let plan = Plan::new(&init, &request.sets)?;
    // This has the passwords of URLs masked.
    let _ = crate::apply::engine::check(&plan, true);
    // A download that keeps failing should end with its own error, and leave time for the rest.
    let budget = Budget::of(request.timeout() / 2);
    let vault = Vault::new(cloud, &request.aws, budget);
    vault.read_ahead(plan.secrets());
    let written = &journal.state().upkeep.secret_files;
    let rotated = rotation::compare(&plan, written, &vault).old;
    let paths = plan.secret_files().chain(written.keys()).cloned().collect();
    let downloader = Downloader::new(cloud, &init.authentication, SignAs::AsWritten, budget);
    let secrets = SecretSupply { vault: Some(&vault), paths, ..SecretSupply::default() };
    let context = Context::of_run(&downloader, secrets);
    let _ = std::env::set_current_dir(&request.working_directory);
    let mender = Mender {
        plan: &plan,
        context: &context,
        journal,
        snapshot: snapshot.clone().unpacked(),
        has_rebooted: last.snapshot_boot != identity::boot_id(),
        rotated: rotated.into_iter().map(|(id, _)| id).collect(),
        work: Work::default(),
    };
    Ok(mender.mend())
}

/// Only a second look shows what has been repaired.
fn compare_findings(before: Vec<Difference>, mut after: Vec<Difference>, work: &Work) -> Report {
    let place = |it: &Difference| (it.config.clone(), it.section.clone(), it.key.clone());
    let left = after.iter().filter(|it| it.kind != Kind::OutOfDate).map(place);
    let left: HashSet<_> = left.collect();
    let gone = before.into_iter().filter(|it| it.kind == Kind::Drift && !left.contains(&place(it)));
    let mut repairs = Vec::from_iter(gone.map(|it| Difference { kind: Kind::Repaired, ..it }));
    for (id, cause) in &work.restarted {
        repairs.push(Difference::general(Kind::Restarted, format!("after {}", cause.key)).of(id));
    }
    for finding in after.iter_mut().filter(|it| it.kind == Kind::Drift) {
        finding.obstacle = Some(work.obstacle_to(finding));
    }
    for repair in &repairs {
        log::info!("{repair}");
    }
    Report { repairs, findings: after }
}

/// Dropping the result calls it off.
fn call_after(limit: Duration, call: Box<dyn FnOnce(Duration) + Send>) -> Result<Sender<()>> {
    let (guard, dropped) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            call(limit);
        }
    })?;
    Ok(guard)
}

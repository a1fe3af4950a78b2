//! Decides, at an image's first boot, which of the baked configs are provably done.
//!
//! Only whole configs are skipped, and only from the start of the plan. Step by step would be wrong:
//! a baked command may have edited a file, which the boot would then write anew without the command.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::seal::{Seal, SealedConfig};
use super::services::ServiceState;
use super::undo::{self, Undone};
use crate::apply::overrides;
use crate::apply::path_state::PathState;
use crate::apply::steps::{self, Context, Inspection};
use crate::cloud::Budget;
use crate::cloud::download::Downloader;
use crate::host::packed_list::PackedList;
use crate::host::path_text;
use crate::spec::config::{Change, Remote};
use crate::spec::plan::{Action, Plan, PlannedConfig, Section, Step, StepId};

/// Past this, downloading is the quicker way to find out.
const REVALIDATION_BUDGET: Duration = Duration::from_secs(20);
const REVALIDATIONS_AT_ONCE: usize = 16;

#[derive(Debug, Default)]
pub struct Skipped {
    pub steps: Vec<StepId>,
    pub archive_paths: PackedList,
    /// By the digest of its URL, the version that each of their downloads had.
    pub downloads: BTreeMap<String, String>,
    /// The service steps that are to bring about another state than they ask for.
    pub services: Vec<(StepId, ServiceState)>,
    /// What is skipped, and why the rest is not.
    pub explanation: Vec<String>,
}

/// Also takes back what the image has of the other configs.
pub fn decide(plan: &Plan, context: &Context) -> Result<Skipped> {
    let seal = match Seal::read() {
        Ok(seal) if seal.configs.is_empty() => return Ok(Skipped::default()),
        Ok(seal) => seal,
        Err(error) => {
            return Ok(Skipped {
                explanation: vec![format!("Nothing is skipped: {error:#}")],
                ..Skipped::default()
            });
        }
    };
    let (count, obstacle) = if seal.is_spent {
        (0, Some("the bake failed, or the image is of a host that was configured after it".into()))
    } else {
        longest_prefix(plan, &seal, |planned, sealed| {
            same_downloads(planned, sealed, context.downloader)
        })
    };
    let (done, rest) = plan.configs.split_at(count);
    let names = |configs: &[PlannedConfig]| {
        configs.iter().map(|planned| planned.config.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let mut explanation = Vec::new();
    if !done.is_empty() {
        explanation.push(format!("Skipping what the image has baked in: {}.", names(done)));
    }
    if let Some(why) = obstacle
        && !rest.is_empty()
    {
        explanation.push(format!("Running {}, since {why}.", names(rest)));
    }
    let mut undone = undo::after(count, &seal, plan, context)?;
    explanation.append(&mut undone.explanation);
    let mut services = states_as_baked(done, &seal);
    services.extend(starts_for_baked_changes(count, plan, &seal, &undone));
    // A service that was running on the builder is not running here.
    let steps = done
        .iter()
        .flat_map(|planned| &planned.steps)
        .filter(|step| !matches!(step.action, Action::Service(_)));
    let downloads = seal.configs.iter().take(count).flat_map(|sealed| sealed.downloads.clone());
    Ok(Skipped {
        downloads: downloads.filter_map(|(key, version)| Some((key, version?))).collect(),
        steps: steps.map(|step| step.id.clone()).collect(),
        archive_paths: seal
            .configs
            .iter()
            .take(count)
            .flat_map(|sealed| sealed.archive_paths.clone())
            .collect(),
        services,
        explanation,
    })
}

/// The service steps of skipped configs lead straight to where the bake ended up, since the
/// commands between them do not run.
fn states_as_baked(done: &[PlannedConfig], seal: &Seal) -> Vec<(StepId, ServiceState)> {
    let mut baked = seal.services_after(done.len());
    let mut wanted = HashMap::new();
    let overridden = seal.configs.iter().take(done.len()).next_back().map(|it| &it.overridden);
    let mut states = Vec::new();
    for planned in done.iter().rev() {
        for step in planned.steps.iter().rev() {
            let Action::Service(service) = step.action else { continue };
            let asked = ServiceState::asked_by(service);
            let mut state = asked;
            if let Some(sealed) = baked.remove(service.name.as_str()) {
                // This is the last step that names it.
                wanted.insert(&service.name, sealed.wanted);
                state.enabled.take_if(|on| sealed.wanted.enabled != Some(*on));
                state.running = sealed.wanted.running;
            } else if let Some(wanted) = wanted.get(&service.name) {
                state.enabled.take_if(|on| wanted.enabled != Some(*on));
                state.running.take_if(|on| wanted.running != Some(*on));
            } else if overridden.into_iter().flatten().any(|it| it.step == step.id) {
                // A seal of format 1 knows no more than this.
                state = ServiceState::default();
            } else if possible_changes(planned).any(|change| service.triggers.contains(&change)) {
                state.running.get_or_insert(true);
            }
            if state != asked {
                states.push((step.id.clone(), state));
            }
        }
    }
    states
}

/// A step changes nothing if the image has its work already. Its trigger would then not fire, and
/// a service that only this trigger starts would stay down.
fn starts_for_baked_changes(
    count: usize,
    plan: &Plan,
    seal: &Seal,
    undone: &Undone,
) -> Vec<(StepId, ServiceState)> {
    // A command's name means something only within its config.
    let scoped = |config: &str, change: Change| {
        let is_command = change.kind == Section::Commands.name();
        (if is_command { config.to_owned() } else { String::new() }, change)
    };
    let mut made = BTreeSet::new();
    let mut is_all_known = !seal.is_spent;
    for sealed in seal.configs.iter().skip(count) {
        is_all_known &= sealed.changes.is_some();
        made.extend(sealed.changes.iter().flatten().map(|it| scoped(&sealed.name, it.clone())));
    }
    let is_file = |change: &Change| change.kind == Section::Files.name();
    let rest = plan.configs.iter().skip(count);
    if !is_all_known {
        let files = rest.clone().flat_map(possible_changes).filter(is_file);
        made.extend(files.map(|change| scoped("", change)));
    }
    made.retain(|(_, change)| !(is_file(change) && undone.paths.contains(&change.key)));
    let mut starts = Vec::new();
    for planned in rest {
        let hidden: BTreeSet<Change> = possible_changes(planned)
            .filter(|change| made.remove(&scoped(&planned.config.name, change.clone())))
            .collect();
        for step in &planned.steps {
            if let Action::Service(service) = step.action
                && service.running.is_none()
                && service.triggers.iter().any(|trigger| hidden.contains(trigger))
            {
                let state = ServiceState { enabled: service.enabled, running: Some(true) };
                starts.push((step.id.clone(), state));
            }
        }
    }
    starts
}

fn possible_changes(planned: &PlannedConfig) -> impl Iterator<Item = Change> {
    planned.steps.iter().flat_map(|step| step.action.possible_changes())
}

/// How many configs can be skipped, and what stands in the way of the next.
fn longest_prefix(
    plan: &Plan,
    seal: &Seal,
    same_downloads: impl Fn(&PlannedConfig, &SealedConfig) -> Result<()>,
) -> (usize, Option<String>) {
    let is_same = |(position, planned): (usize, &PlannedConfig)| {
        let name = &planned.config.name;
        let Some(sealed) = seal.configs.get(position).filter(|sealed| sealed.name == *name) else {
            ensure!(
                seal.configs.iter().skip(position).any(|sealed| sealed.name == *name),
                "{name} was not baked"
            );
            bail!("{name} was baked after other configs than it follows now");
        };
        ensure!(sealed.digest == planned.config.digest, "{name} has changed since the bake");
        same_downloads(planned, sealed)
    };
    let first_different = plan
        .configs
        .iter()
        .enumerate()
        .map(is_same)
        .enumerate()
        .find_map(|(position, same)| Some((position, same.err()?)));
    let (mut count, mut obstacle) =
        first_different.map_or((plan.configs.len(), None), |(position, why)| (position, Some(why)));
    let changed_paths = changed_paths(seal, count);
    let lacking = lacking_steps(plan, count);
    for (sealed, changed) in seal.configs.iter().zip(changed_paths).rev() {
        if !sealed.is_unexamined {
            match is_intact(count, sealed, changed, &lacking) {
                Ok(()) => break,
                Err(why) => obstacle = Some(why),
            }
        }
        count -= 1;
    }
    (count, obstacle.map(|why| format!("{why:#}")))
}

fn same_downloads(
    planned: &PlannedConfig,
    sealed: &SealedConfig,
    downloader: &Downloader,
) -> Result<()> {
    let is_same = |remote: &Remote| {
        let url = &remote.location;
        let Some(Some(version)) = sealed.downloads.get(&steps::download_key(remote)) else {
            bail!("the server of {url} gave no version to compare; pin it with #sha256=");
        };
        match downloader.unchanged(remote, version, Budget::of(REVALIDATION_BUDGET)) {
            Ok(true) => Ok(()),
            Ok(false) => bail!("{url} has changed since the bake"),
            Err(error) => bail!("{url} could not be compared ({error:#})"),
        }
    };
    let remotes = planned.steps.iter().flat_map(|step| step.action.remotes());
    let unpinned: Vec<&Remote> =
        remotes.filter(|remote| remote.location.sha256.is_none()).collect();
    unpinned.chunks(REVALIDATIONS_AT_ONCE).try_for_each(|batch| {
        std::thread::scope(|scope| {
            let checks: Vec<_> =
                batch.iter().map(|remote| scope.spawn(|| is_same(remote))).collect();
            checks.into_iter().try_for_each(|check| {
                check.join().unwrap_or_else(|_| bail!("a comparison panicked"))
            })
        })
    })
}

/// For each of the first `count` configs, a path that is not as it was once that config was done.
fn changed_paths(seal: &Seal, count: usize) -> Vec<Option<&String>> {
    let (mut changed, mut firsts) = (BTreeSet::new(), Vec::new());
    for sealed in seal.configs.iter().take(count) {
        for (path, state) in &sealed.paths {
            if PathState::is_still(path.as_ref(), state.as_ref()) {
                changed.remove(path);
            } else {
                changed.insert(path);
            }
        }
        firsts.push(changed.first().copied());
    }
    firsts
}

/// The steps of the first `count` configs whose packages or accounts the host lacks, each with the
/// position of its config. What cannot be asked of the host rests on the seal, as a command does.
fn lacking_steps<'a>(plan: &'a Plan, count: usize) -> Vec<(usize, &'a Step<'a>)> {
    let mut lacking = Vec::new();
    for (position, planned) in plan.configs.iter().enumerate().take(count) {
        for step in &planned.steps {
            if !matches!(step.action, Action::Service(_)) && overrides::differs(step.action) {
                lacking.push((position, step));
            }
        }
    }
    lacking
}

/// Whether the host is as the first `count` configs left it, of which `last` is the last.
fn is_intact(
    count: usize,
    last: &SealedConfig,
    changed_path: Option<&String>,
    lacking: &[(usize, &Step)],
) -> Result<()> {
    if let Some(path) = changed_path {
        bail!("{} is not as the bake left it", path_text::decode(path).display());
    }
    for (_, step) in lacking.iter().filter(|(position, _)| *position < count) {
        if let Some(Inspection::Differs(how)) = overrides::inspect(step, &last.overridden) {
            bail!("{} is not as the bake left it: {how}", step.id);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::config::{INIT_KEY, Init};

    #[test]
    fn a_config_is_not_skipped_without_the_one_that_edited_its_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let init = |version: &str| {
            let block = json!({"configSets": {"default": ["base", "app"]}, "base": {}, "app": {"commands": {"edit": {"command": version}}}});
            Init::read(&json!({INIT_KEY: block})).unwrap()
        };
        let mut seal = Seal::default();
        for config in init("1").configs {
            std::fs::write(&file, &config.name).unwrap();
            let paths =
                [(file.path().display().to_string(), PathState::read(file.path()).unwrap())].into();
            seal.configs.push(SealedConfig {
                name: config.name,
                digest: config.digest,
                paths,
                ..SealedConfig::default()
            });
        }
        let skipped = |version| {
            longest_prefix(
                &Plan::new(&init(version), &["default".into()]).unwrap(),
                &seal,
                |_, _| Ok(()),
            )
            .0
        };
        assert_eq!((skipped("1"), skipped("2")), (2, 0));
    }
}

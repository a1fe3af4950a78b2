//! Takes back what baked configs did, before they are applied anew or once they have left the template.
//!
//! Paths and services go back to what they were. Packages, accounts and the work of commands stay.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::originals;
use super::seal::{Seal, SealedConfig};
use super::services::ServiceState;
use crate::apply::overrides::differs;
use crate::apply::path_state::{Content, PathState};
use crate::apply::steps::{self, Context, Effect};
use crate::host::{atomic, flush, path_text, paths};
use crate::spec::config::Service;
use crate::spec::plan::{Action, Plan};

/// The run that is under way may rest on these.
const OWN_FILES: [&str; 4] =
    [paths::AGENT_CONF, paths::WATCH_CONF, paths::CA_OVERRIDE, paths::ENDPOINTS_OVERRIDE];
const OWN_UNITS: [&str; 2] = ["cfn-agent", "cfn-configured"];

#[derive(Default)]
pub struct Undone {
    /// The paths that are as they were before the bake.
    pub paths: HashSet<String>,
    pub explanation: Vec<String>,
    has_changed: bool,
}

/// Takes back the sealed configs after the first `count`. Doing it twice does no harm.
pub fn after(count: usize, seal: &Seal, plan: &Plan, context: &Context) -> Result<Undone> {
    let mut undone = Undone::default();
    let (extra, stale) = split_off_extra(seal.configs.iter().skip(count), plan);
    if stale.is_empty() {
        return Ok(undone);
    }
    let (stopping, starting): (Vec<Service>, Vec<Service>) = service_entries(count, seal, &extra)
        .into_iter()
        .partition(|entry| entry.running != Some(true));
    // A unit's file may be among the paths.
    undone.apply(&stopping, context);
    undone.restore_paths(seal, &stale, &extra);
    undone.apply(&starting, context);
    if undone.has_changed {
        flush::local_disks()?;
        let names: Vec<&str> = stale.iter().map(|config| config.name.as_str()).collect();
        let line = format!("Took back the baked files and services of {}.", names.join(", "));
        undone.explanation.insert(0, line);
    }
    Ok(undone)
}

/// Tells the configs that are meant to be in the image alone from the stale ones. The former are not
/// in the plan, and the template either still bakes them or does not know their sets.
fn split_off_extra<'a>(
    configs: impl Iterator<Item = &'a SealedConfig>,
    plan: &Plan,
) -> (Vec<&'a SealedConfig>, Vec<&'a SealedConfig>) {
    let names = |plan: &Plan| -> HashSet<String> {
        plan.configs.iter().map(|planned| planned.config.name.clone()).collect()
    };
    let planned = names(plan);
    let mut baked_today = HashMap::new();
    configs.partition(|config| {
        let members = baked_today
            .entry(&config.sets)
            .or_insert_with(|| Plan::new(plan.init, &config.sets).ok().map(|plan| names(&plan)));
        !planned.contains(&config.name)
            && members.as_ref().is_none_or(|members| members.contains(&config.name))
    })
}

/// What puts each service back as it was after the first `count` configs.
fn service_entries(count: usize, seal: &Seal, extra: &[&SealedConfig]) -> Vec<Service> {
    let mut earlier: BTreeMap<&str, ServiceState> = BTreeMap::new();
    for config in seal.configs.iter().skip(count) {
        earlier.extend(config.original_services.iter().map(|(name, it)| (name.as_str(), *it)));
    }
    earlier.extend(seal.services_after(count).into_iter().map(|(name, it)| (name, it.seen)));
    let mut entries = Vec::new();
    for (name, last) in seal.services_after(usize::MAX) {
        let is_spared = OWN_UNITS.iter().any(|own| name.starts_with(own))
            || extra.iter().any(|config| config.services.contains_key(name));
        let Some(then) = earlier.get(name).filter(|_| !is_spared) else { continue };
        if *then == last.seen && !seal.is_spent {
            continue;
        }
        let enabled = then.enabled.filter(|_| then.enabled != last.seen.enabled || seal.is_spent);
        // This boot has started what the bake left enabled, and not what it left disabled.
        let running = then.running.filter(|was_running| !was_running || enabled == Some(true));
        entries.push(last.entry(name, ServiceState { enabled, running }));
    }
    entries
}

impl Undone {
    fn apply(&mut self, entries: &[Service], context: &Context) {
        for entry in entries {
            if !differs(Action::Service(entry)) {
                continue;
            }
            match steps::apply(Action::Service(entry), &Default::default(), context) {
                Ok(applied) => self.has_changed |= applied.effect == Effect::Changed,
                Err(error) => self.explain(&entry.name, format_args!("{error:#}")),
            }
        }
    }

    fn restore_paths(&mut self, seal: &Seal, stale: &[&SealedConfig], extra: &[&SealedConfig]) {
        let last = seal.paths_after(usize::MAX);
        let mut originals = BTreeMap::new();
        let mut precedes_packages = false;
        for config in stale.iter().rev() {
            for (path, original) in &config.original_paths {
                originals.insert(path.as_str(), (original.as_ref(), precedes_packages));
            }
            precedes_packages |= config.has_installed_packages;
        }
        let mut moved_back = Vec::new();
        for path in stale.iter().rev().flat_map(|config| config.moved_folders.iter().rev()) {
            let place = path_text::decode(path);
            let is_in_the_way = match fs::symlink_metadata(&place) {
                Ok(now) => {
                    let baked = last.get(path.as_str());
                    now.is_dir() || !baked.is_some_and(|baked| PathState::is_still(&place, *baked))
                }
                Err(_) => false,
            };
            if is_in_the_way || is_kept_by(extra, path) || has_link_above(&place) {
                continue;
            }
            match originals::move_back(&place) {
                Ok(()) => {
                    moved_back.push(place);
                    self.has_changed = true;
                }
                Err(error) => self.explain(&place.to_string_lossy(), error),
            }
        }
        // A folder comes after what is in it.
        for (path, (original, precedes_packages)) in originals.into_iter().rev() {
            let place = path_text::decode(path);
            let Ok(now) = PathState::stamp(&place) else { continue };
            if now.as_ref() == original {
                self.paths.insert(path.to_owned());
                continue;
            }
            let is_folder = now.is_some_and(|now| now.content == Content::Folder);
            // A package that came later may need the folder, even if it is empty.
            let is_spared = (is_folder && precedes_packages && original.is_none())
                || OWN_FILES.contains(&path)
                || is_kept_by(extra, path)
                || has_link_above(&place);
            let is_as_baked = match last.get(path) {
                // The seal has not seen these since their folder was moved.
                _ if moved_back.iter().any(|folder| place.starts_with(folder)) => true,
                Some(baked) => PathState::is_still(&place, *baked),
                None => is_folder && original.is_none(),
            };
            if is_spared || !is_as_baked {
                continue;
            }
            match originals::restore(&place, original) {
                Ok(()) => {
                    self.paths.insert(path.to_owned());
                    self.has_changed = true;
                }
                Err(error) => self.explain(&place.to_string_lossy(), error),
            }
        }
    }

    fn explain(&mut self, what: &str, why: impl std::fmt::Display) {
        self.explanation.push(format!("{what} stays as the bake left it: {why}"));
    }
}

fn is_kept_by(configs: &[&SealedConfig], path: &str) -> bool {
    configs.iter().any(|config| config.paths.contains_key(path))
}

/// The bake wrote to no such place, so what is there now is someone else's.
fn has_link_above(path: &Path) -> bool {
    let folder = atomic::folder_of(path);
    !folder.canonicalize().is_ok_and(|real| real == folder)
}

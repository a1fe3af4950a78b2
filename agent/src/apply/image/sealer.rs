//! Follows a bake, and writes down what each config did.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::originals;
use super::seal::{Seal, SealedConfig};
use super::services::SealedService;
use crate::apply::engine::{self, Observer};
use crate::apply::failure::Failure;
use crate::apply::overrides::{self, Override};
use crate::apply::path_state::{Content, PathState};
use crate::apply::steps::Applied;
use crate::host::{atomic, path_text, screen};
use crate::spec::config::{self, Change};
use crate::spec::plan::{Action, Plan, PlannedConfig, Step};

// Any config may edit what an earlier one wrote, so all is examined again after each. That would
// cost configs times paths, so it is done only as often as an allowance pays for. The unit of cost
// is one look at a path.
const EXAMINATIONS_ALLOWED: u64 = 20;
const ALLOWANCE_PER_CONFIG: u64 = 100;
const COST_OF_A_QUERY: u64 = 500;
const BYTES_READ_PER_LOOK: u64 = 4096;

pub struct Sealer<'a> {
    plan: &'a Plan<'a>,
    notes: Mutex<Notes<'a>>,
}

#[derive(Default)]
struct Notes<'a> {
    seal: Seal,
    /// The config in progress.
    config: SealedConfig,
    changes: BTreeSet<Change>,
    /// Those so far that can be inspected or can undo others, but for services.
    steps: Vec<&'a Step<'a>>,
    /// What an earlier bake found undone.
    overridden: Vec<Override>,
    paths: BTreeMap<String, Watched>,
    /// The paths of which the seal says what was there before.
    kept: HashSet<String>,
    room: u64,
    services: BTreeMap<String, SealedService>,
    /// Of those that a step has named, what the seal says so far.
    sealed_services: BTreeMap<String, Option<SealedService>>,
    /// Of one examination.
    cost: u64,
    spent: u64,
}

#[derive(Default)]
struct Watched {
    is_read: bool,
    /// What the seal says so far, if anything.
    sealed: Option<Option<PathState>>,
}

impl<'a> Sealer<'a> {
    /// Adds to what an earlier bake has sealed.
    pub fn new(plan: &'a Plan<'a>, seal: Seal) -> Self {
        let mut notes = Notes { room: originals::ROOM, ..Notes::default() };
        notes.overridden = seal.configs.last().map(|it| it.overridden.clone()).unwrap_or_default();
        for (path, state) in seal.paths_after(usize::MAX) {
            let is_read = state.is_some_and(|it| matches!(it.content, Content::Sha256(_)));
            notes.watch(path, is_read).sealed = Some(state.cloned());
            notes.kept.insert(path.to_owned());
        }
        for (name, sealed) in seal.services_after(usize::MAX) {
            // The builder may have been restarted since.
            notes.services.insert(name.into(), SealedService { seen: sealed.look(name), ..sealed });
            notes.sealed_services.insert(name.into(), Some(sealed));
            notes.cost += COST_OF_A_QUERY;
        }
        for step in plan.steps() {
            if let Action::Service(service) = step.action {
                let entry = notes.services.entry(service.name.clone());
                entry.or_insert_with(|| SealedService::new(service));
            }
        }
        Self { plan, notes: Mutex::new(Notes { seal, ..notes }) }
    }

    pub fn before_write(&self, path: &Path) {
        self.notes().keep(path);
    }

    /// The seal of a bake that failed is spent, and holds the config that failed too.
    pub fn finish(&self, has_failed: bool) -> Seal {
        let notes = &mut *self.notes();
        if has_failed {
            notes.close_config(true);
        }
        notes.seal.is_spent = has_failed;
        std::mem::take(&mut notes.seal)
    }

    fn notes(&self) -> MutexGuard<'_, Notes<'a>> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Notes<'_> {
    fn watch(&mut self, path: &str, is_read: bool) -> &mut Watched {
        if !self.paths.contains_key(path) {
            self.cost += 1;
        }
        if is_read {
            self.cost += fs::metadata(path).map_or(0, |file| file.len() / BYTES_READ_PER_LOOK);
        }
        let watched = self.paths.entry(path.to_owned()).or_default();
        watched.is_read |= is_read;
        watched
    }

    /// Notes what is at a path that is about to be written, and which folders above it are missing.
    fn keep(&mut self, path: &Path) {
        let Some(place) = real_place(path) else { return };
        let missing = place.ancestors().skip(1).take_while(|folder| !folder.exists());
        for path in missing.chain([&*place]) {
            let text = path_text::encode(path);
            if !self.kept.insert(text.clone()) {
                continue;
            }
            match originals::keep(path, &mut self.room) {
                Ok(original) => drop(self.config.original_paths.insert(text, original)),
                Err(error) => {
                    screen::err(&format!("warning: could not keep {}: {error:#}", path.display()))
                }
            }
        }
        if !place.is_dir() {
            self.watch(&path_text::encode(&place), false);
        }
    }

    /// A link moves a folder that has content to `PATH.bak`.
    fn note_folder_in_the_way(&mut self, path: &Path) {
        let is_full = !path.is_symlink() && path.read_dir().is_ok_and(|mut it| it.next().is_some());
        if let Some(place) = real_place(path).filter(|_| is_full) {
            let text = path_text::encode(&place);
            self.watch(&text, false);
            self.config.moved_folders.push(text);
        }
    }

    fn close_config(&mut self, is_last: bool) {
        let configs = self.seal.configs.len() as u64 + 1;
        let allowance = self.cost * EXAMINATIONS_ALLOWED + configs * ALLOWANCE_PER_CONFIG;
        if is_last || self.spent + self.cost <= allowance {
            self.spent += self.cost;
            self.examine();
        } else {
            self.config.is_unexamined = true;
        }
        self.config.changes = Some(std::mem::take(&mut self.changes).into_iter().collect());
        self.seal.configs.push(std::mem::take(&mut self.config));
    }

    fn examine(&mut self) {
        for (path, watched) in &mut self.paths {
            let look = if watched.is_read { PathState::read } else { PathState::stamp };
            if let Ok(now) = look(path.as_ref())
                && watched.sealed.as_ref() != Some(&now)
            {
                self.config.paths.insert(path.clone(), now.clone());
                watched.sealed = Some(now);
            }
        }
        for (name, sealed) in &mut self.sealed_services {
            let Some(service) = self.services.get_mut(name) else { continue };
            service.catch_up(name);
            if sealed.replace(*service) != Some(*service) {
                self.config.services.insert(name.clone(), *service);
            }
        }
        self.config.overridden.clone_from(&self.overridden);
        self.config.overridden.extend(overrides::find(&self.steps));
    }
}

impl Observer for Sealer<'_> {
    fn config_starts(&self, position: usize, planned: &PlannedConfig) {
        let notes = &mut *self.notes();
        notes.config.name.clone_from(&planned.config.name);
        notes.config.digest.clone_from(&planned.config.digest);
        notes.config.sets.clone_from(&self.plan.sets);
        for step in self.plan.configs.get(position).into_iter().flat_map(|it| &it.steps) {
            match step.action {
                Action::Packages(_) | Action::User(_) | Action::Group(_) => {
                    notes.cost += COST_OF_A_QUERY;
                    notes.steps.push(step);
                }
                Action::Command(_) => {
                    notes.cost += 1;
                    notes.steps.push(step);
                }
                Action::Source(_) | Action::File(_) | Action::Service(_) => {}
            }
        }
    }

    fn step_starts(&self, _position: usize, step: &Step) {
        let notes = &mut *self.notes();
        match step.action {
            Action::Source(source) => notes.keep(source.directory.as_ref()),
            Action::File(file) => {
                let path = Path::new(&file.path);
                notes.keep(path);
                if matches!(file.content, config::Content::Link(_)) {
                    notes.note_folder_in_the_way(path);
                }
                // A file is written through a link that leads nowhere.
                if let Ok(target) = fs::read_link(path)
                    && !path.exists()
                    && !matches!(file.content, config::Content::Link(_))
                {
                    notes.keep(&atomic::folder_of(path).join(target));
                }
            }
            Action::Service(config::Service { name, .. }) => {
                let Some(service) = notes.services.get_mut(name) else { return };
                service.catch_up(name);
                if !notes.sealed_services.contains_key(name) {
                    notes.sealed_services.insert(name.clone(), None);
                    notes.config.original_services.insert(name.clone(), service.seen);
                    notes.cost += COST_OF_A_QUERY;
                }
            }
            _ => {}
        }
    }

    fn step_ends(&self, step: &Step, result: Result<&Applied, &Failure>, time: Duration) {
        let word = result.map_or("failed", |applied| applied.effect.name());
        screen::out(&engine::step_line(&step.id, word, time.as_secs_f64()));
        let Ok(applied) = result else { return };
        let notes = &mut *self.notes();
        notes.config.downloads.extend(applied.downloads.clone());
        notes.changes.extend(applied.changes.iter().cloned());
        for path in applied.paths.iter() {
            notes.watch(&path, false);
            notes.config.archive_paths.push(path);
        }
        match step.action {
            Action::Packages(_) => {
                notes.config.has_installed_packages |= !applied.changes.is_empty();
            }
            Action::File(file) => {
                notes.watch(&file.path, true);
            }
            Action::Service(service) => {
                let is_triggered = service.triggers.iter().any(|it| notes.changes.contains(it));
                if let Some(sealed) = notes.services.get_mut(&service.name) {
                    sealed.note_step(service, is_triggered);
                }
            }
            _ => {}
        }
    }

    fn config_ends(&self, position: usize, _planned: &PlannedConfig) {
        self.notes().close_config(position + 1 == self.plan.configs.len());
    }
}

/// The path with no link among its folders, since such a link may lead elsewhere later.
fn real_place(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path.ancestors().skip(1).find(|folder| folder.exists())?;
    let rest = path.strip_prefix(existing).ok()?;
    Some(existing.canonicalize().ok()?.join(rest).components().collect())
}

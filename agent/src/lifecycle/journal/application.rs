//! The latest application of metadata to the host, by a run or by an update.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::fallback::Fallback;
use super::record::{Carried, Fetched, Heading, Outcome};
use super::steps::{Progress, Steps};
use crate::apply::failure::Failure;
use crate::apply::image::services::ServiceState;
use crate::apply::snapshot::Snapshot;
use crate::apply::steps::Effect;
use crate::host::packed_list::PackedList;
use crate::lifecycle::request::Request;
use crate::spec::plan::StepId;

#[derive(Debug, Clone, Default)]
pub struct Application {
    pub heading: Heading,
    /// The request under which it had succeeded, while a later call that only adds gates or an
    /// addressee has not. A mistake in that call must not fail every update.
    pub proven_request: Option<Request>,
    pub attempts: u32,
    /// How often the host went down while the journal could not record the steps.
    pub lapses: u32,
    pub fetched: Option<Fetched>,
    /// The instance has waited in a warm pool since, perhaps for weeks.
    pub(super) is_fetched_stale: bool,
    /// Only its digest has outlasted a disk that was full or moved.
    pub(super) is_metadata_lost: bool,
    /// The instance has waited in a warm pool since it wrote its files with secrets.
    pub may_have_old_secrets: bool,
    pub steps: Steps,
    /// The positions of the configs that are done.
    pub left_configs: BTreeSet<usize>,
    pub archive_paths: PackedList,
    /// The service steps that are to bring about another state, because of the image.
    pub baked_services: Vec<(StepId, ServiceState)>,
    /// Every step is done, and no reboot has emptied `/tmp` since.
    pub(super) has_finished_steps: bool,
    pub snapshot: Option<Snapshot>,
    /// The boot in which the snapshot was taken.
    pub snapshot_boot: String,
    /// Set until an update under `--rollback` has succeeded, or its files and services are back.
    pub fallback: Option<Box<Fallback>>,
    /// It is a rollback, and has brought the files and the services back.
    pub is_put_back: bool,
    pub seconds_by_phase: IndexMap<String, f64>,
    pub spent: f64,
    pub is_paused: bool,
    pub outcome: Option<Outcome>,
    pub has_marked_unhealthy: bool,
}

impl Application {
    pub fn new(heading: Heading) -> Self {
        Self { heading, attempts: 1, ..Self::default() }
    }

    pub fn request(&self) -> &Request {
        &self.heading.request
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.outcome.as_ref()?.failure()
    }

    /// What messages call it.
    pub fn kind(&self) -> &'static str {
        match self.heading {
            Heading { is_rollback: true, .. } => "rollback",
            Heading { is_update: true, .. } => "update",
            _ => "run",
        }
    }

    /// Whether it is a run whose outcome its audience has yet to hear.
    pub fn is_open_run(&self) -> bool {
        self.outcome.is_none() && !self.heading.is_update
    }

    /// Whether it is an update that only writes new versions of secrets.
    pub fn is_rotation(&self) -> bool {
        self.heading.is_update && !self.heading.outdated.is_empty()
    }

    /// The metadata that the host has: `current` if that is the same, and else what is on record.
    pub fn metadata_in_use<'a>(&'a self, current: Option<&'a Fetched>) -> Option<&'a Fetched> {
        current.filter(|current| self.is_about(current)).or(self.whole_metadata())
    }

    /// `None` also if only its digest is on record.
    pub fn whole_metadata(&self) -> Option<&Fetched> {
        self.fetched.as_ref().filter(|_| !self.is_metadata_lost)
    }

    /// What a rotation that takes the `outdated` steps again starts with.
    pub fn carried_over(&self, outdated: &[StepId]) -> Carried {
        let finished = self.steps.iter().filter(|(id, step)| {
            matches!(step.progress, Progress::Finished(_)) && !outdated.contains(id)
        });
        let (removed, finished) = (finished.clone().filter(|(_, step)| step.was_removed), finished);
        Carried {
            finished: finished.map(|(id, _)| id.clone()).collect(),
            removed: removed.map(|(id, _)| id.clone()).collect(),
            archive_paths: self.archive_paths.clone(),
            snapshot: self.snapshot.clone(),
            snapshot_boot: self.snapshot_boot.clone(),
        }
    }

    pub(super) fn take_over(&mut self, carried: Carried) {
        for id in carried.finished {
            self.steps.finish(id, Effect::Unchanged, 0.0);
        }
        carried.removed.iter().for_each(|id| self.steps.note_removed(id));
        self.archive_paths = carried.archive_paths;
        self.snapshot = carried.snapshot;
        self.snapshot_boot = carried.snapshot_boot;
    }

    /// From here on, a rollback stands for the application that the host has gone back to.
    pub(super) fn fall_back(&mut self, fallback: Fallback) {
        self.take_over(fallback.carried);
        match fallback.fetched {
            Some(fetched) => self.fetched = Some(fetched),
            // What is on record is the update's, which no rotation must write.
            None => self.is_metadata_lost = true,
        }
        self.is_put_back = true;
        self.has_finished_steps = true;
    }

    /// A rotation looks only at its own files, so that it does not hide the drift of others.
    pub(super) fn observe(&mut self, snapshot: Snapshot) {
        if !self.is_rotation() {
            self.snapshot = Some(snapshot);
            self.snapshot_boot.clone_from(&self.heading.boot);
        } else if let Some(earlier) = &mut self.snapshot {
            earlier
                .absorb(Snapshot { origins: snapshot.origins.without_surroundings(), ..snapshot });
        }
        self.has_finished_steps = true;
    }

    pub(super) fn needs_reading(&self) -> bool {
        self.fetched.is_none()
            || self.is_fetched_stale
            || self.is_metadata_lost && !self.has_finished_steps
    }

    /// Whether it was about the same metadata. After a failure any change may be the fix, a
    /// password for one; otherwise only what the chosen configs do counts.
    pub fn is_about(&self, fetched: &Fetched) -> bool {
        self.fetched.as_ref().is_some_and(|own| {
            let is_same = self.is_metadata_lost || own.metadata == fetched.metadata;
            own.digest == fetched.digest && (self.failure().is_none() || is_same)
        })
    }

    /// Brings it up to date with a reboot, if `boot` is not the one in which it was last taken up.
    pub fn see_from(&mut self, boot: String) {
        if self.heading.boot != boot {
            self.heading.boot = boot;
            self.steps.reboot();
            self.has_finished_steps &= self.outcome.is_some() || self.is_put_back;
        }
    }

    pub(super) fn reopen(&mut self) {
        self.steps.keep_finished();
        self.attempts = self.attempts.saturating_add(1);
        self.outcome = None;
        self.spent = 0.0;
        self.lapses = 0;
        self.has_marked_unhealthy = false;
        // `--force` was for the outcome that it has had.
        self.heading.is_forced = false;
    }
}

//! What the records add up to. Touches nothing.

use serde_json::Value;

use super::application::Application;
use super::fallback::FailedUpdate;
use super::ledger::{HookDebt, LaunchHook, Ledger, Place, Receipt, StackSignal};
use super::record::{Begun, CaughtUp, FORMAT, Fetched, Heading, Outcome, Record};
use super::steps::Steps;
use super::upkeep::Upkeep;
use crate::apply::failure::Failure;
use crate::apply::path_state::PathState;
use crate::apply::steps::Effect;
use crate::host::identity::Identity;
use crate::lifecycle::request::Addressee;
use crate::spec::plan::Section;

#[derive(Debug, Clone, Default)]
pub struct State {
    pub host: Identity,
    /// How many records this host has had, which tells the newer of two copies.
    pub version: u64,
    pub ledger: Ledger,
    pub upkeep: Upkeep,
    /// `None` before the first run.
    pub application: Option<Application>,
}

/// Where an application stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Reading,
    Applying,
    AwaitingReboot,
    InWarmPool,
    Gates,
    Decided,
}

impl State {
    pub fn phase(&self) -> Option<Phase> {
        let application = self.application.as_ref()?;
        Some(if application.outcome.is_some() {
            Phase::Decided
        } else if application.needs_reading() {
            Phase::Reading
        } else if application.steps.awaited_reboot().is_some() {
            Phase::AwaitingReboot
        } else if !application.has_finished_steps {
            Phase::Applying
        } else if self.ledger.place == Place::WarmPool && !application.heading.is_update {
            Phase::InWarmPool
        } else {
            Phase::Gates
        })
    }

    /// The last application's addressee, if it has refused its signal for good.
    pub fn refused_addressee(&self) -> Option<&Addressee> {
        let to = &self.application.as_ref()?.heading.audience.addressee.as_ref()?.to;
        (self.ledger.signal_to(to)?.receipt == Receipt::Refused).then_some(to)
    }

    /// Whether the metadata is other than what the host has last tried.
    pub fn is_new(&self, fetched: &Fetched) -> bool {
        match self.upkeep.undone_update() {
            Some(undone) => undone.metadata_digest != fetched.metadata_digest(),
            None => self.application.as_ref().is_none_or(|last| !last.is_about(fetched)),
        }
    }

    /// Whether an update has failed, and the rollback that it was to get has not begun.
    pub fn is_rollback_due(&self) -> bool {
        let has_fallback = |last: &Application| last.fallback.is_some() && last.failure().is_some();
        self.application.as_ref().is_some_and(has_fallback)
            && self.upkeep.failed_update.as_ref().is_some_and(|failed| failed.rollback.is_none())
    }

    /// The first record of the next application. Its number, and whether it is the first, are filled in.
    pub fn begun(&self, mut heading: Heading) -> Begun {
        let last = self.application.as_ref();
        heading.number = last.map_or(1, |last| last.heading.number.saturating_add(1));
        heading.is_first = !heading.is_forced
            && !heading.is_update
            && last.is_none_or(|last| last.heading.is_first && last.steps.is_empty());
        let mut upkeep = self.upkeep.clone();
        upkeep.restarts = upkeep.restarts.handed_on();
        let of_repairs = last.and_then(|last| last.snapshot.as_ref()).into_iter();
        let of_repairs = of_repairs.flat_map(|it| &it.owed).map(|(_, change)| change.clone());
        upkeep.restarts.inherited.extend(of_repairs);
        upkeep.is_torn_down = false;
        upkeep.failed_update = None;
        for pending in &mut upkeep.teardowns {
            if pending.sets != heading.request.sets {
                pending.position = None;
            }
        }
        let (host, ledger) = (self.host.clone(), self.ledger.clone());
        Begun { format: FORMAT, host, version: self.version, heading, ledger, upkeep }
    }

    /// All that must not be lost, in little room. `None` before the first run.
    pub(super) fn essence(&self) -> Option<CaughtUp> {
        let application = self.application.as_ref()?;
        let fetched = application.fetched.as_ref().filter(|_| application.outcome.is_some());
        Some(CaughtUp {
            version: self.version,
            heading: application.heading.clone(),
            ledger: self.ledger.clone(),
            upkeep: Some(self.upkeep.clone()),
            fetched: fetched.map(|fetched| Fetched {
                stack: fetched.stack.clone(),
                resource: fetched.resource.clone(),
                metadata: Value::Null,
                digest: fetched.digest.clone(),
            }),
            outcome: application.outcome.clone(),
            attempts: application.attempts,
            lapses: application.lapses,
            spent: application.spent,
            has_marked_unhealthy: application.has_marked_unhealthy,
        })
    }

    pub fn apply(&mut self, record: Record) {
        self.version = self.version.saturating_add(1);
        let Self { ledger, upkeep, .. } = self;
        match record {
            Record::Begun(begun) => {
                let Begun { format: _, host, version, heading, ledger, upkeep } = *begun;
                let application = Some(Application::new(heading));
                *self =
                    Self { host, version: version.saturating_add(1), ledger, upkeep, application };
            }
            Record::CaughtUp(essence) => self.catch_up(*essence),
            Record::Signal(signal) => ledger.put(*signal),
            Record::HookAnswered => ledger.launch_hook = LaunchHook::Answered,
            Record::EnteredPool => {
                ledger.place = Place::WarmPool;
                // An instance that returns to the pool passes no launch hook.
                if ledger.has_served {
                    ledger.launch_hook = LaunchHook::Answered;
                }
            }
            Record::EnteredService => {
                ledger.place = Place::Service;
                ledger.has_served = true;
            }
            Record::BootService { enabled } => upkeep.has_enabled_boot_service = enabled,
            Record::MarkerLeft => {
                upkeep.failed_update.iter_mut().for_each(|it| it.has_marker = true)
            }
            Record::TeardownBegun => {
                upkeep.is_torn_down = true;
                self.application.iter_mut().for_each(|last| last.fallback = None);
            }
            Record::TornDown { config, key, written } => {
                upkeep.torn_down(&config, &key, written.as_ref());
                if let Some(fallback) =
                    self.application.as_mut().and_then(|it| it.fallback.as_mut())
                {
                    fallback.torn_down(config, key, written.as_ref());
                }
            }
            record => {
                if let Some(application) = &mut self.application {
                    apply_within(application, ledger, upkeep, record);
                }
            }
        }
    }

    fn catch_up(&mut self, essence: CaughtUp) {
        let is_same = |known: &Application| known.heading.number == essence.heading.number;
        // A rollback that began on a full disk finds its fallback with the update before it.
        let fallback = self.application.as_mut().and_then(|known| known.fallback.take());
        let is_own = essence.heading.is_rollback || self.application.as_ref().is_some_and(is_same);
        let mut application = self.application.take().filter(is_same).unwrap_or_default();
        application.fallback = fallback.filter(|_| {
            is_own && essence.heading.is_update && essence.outcome != Some(Outcome::Success)
        });
        application.see_from(essence.heading.boot.clone());
        // The records that are missing may have written the files again, or found other metadata.
        application.snapshot = None;
        application.has_finished_steps =
            essence.outcome == Some(Outcome::Success) || application.is_put_back;
        if essence.outcome.is_none() {
            application.steps.excuse_failures();
        }
        application.heading = essence.heading;
        if application.fetched.is_none() {
            application.is_metadata_lost = essence.fetched.is_some();
            application.fetched = essence.fetched;
        }
        application.outcome = essence.outcome;
        application.attempts = essence.attempts;
        application.lapses = essence.lapses.saturating_add(1);
        application.spent = essence.spent;
        application.has_marked_unhealthy = essence.has_marked_unhealthy;
        self.version = essence.version;
        self.ledger = essence.ledger;
        if let Some(upkeep) = essence.upkeep {
            self.upkeep = upkeep;
        }
        // What it reads anew may differ, so what it has done counts as an earlier application's work.
        if application.fetched.is_none() {
            application.heading.number = application.heading.number.saturating_add(1);
            self.upkeep.restarts = self.upkeep.restarts.handed_on();
        }
        self.application = Some(application);
    }
}

/// The records that mean something only within an application.
fn apply_within(
    application: &mut Application,
    ledger: &mut Ledger,
    upkeep: &mut Upkeep,
    record: Record,
) {
    let number = application.heading.number;
    if let Some(fallback) = &mut application.fallback {
        fallback.follow(&record);
    }
    let steps = &mut application.steps;
    match record {
        Record::Resumed { boot, request, as_run } => {
            application.see_from(boot);
            let before = std::mem::replace(&mut application.heading.request, *request);
            // `--force` was for the addressee of the call that gave it.
            application.heading.is_forced &= before.names_same_addressee(application.request());
            if as_run && application.outcome == Some(Outcome::Success) {
                application.proven_request = Some(before);
            }
            application.heading.is_update &= !as_run;
            application.fallback.take_if(|_| as_run);
            application.is_paused = false;
            upkeep.restarts.attempt_ended();
        }
        Record::Reopened => application.reopen(),
        Record::Addressed(audience) => application.heading.audience = *audience,
        Record::Fetched(fetched) => {
            application.fetched = Some(*fetched);
            application.is_fetched_stale = false;
            application.is_metadata_lost = false;
        }
        Record::Baked { steps: baked, paths, services } => {
            application.baked_services = services;
            for id in baked {
                steps.finish(id, Effect::Baked, 0.0);
            }
            application.archive_paths.extend(paths.iter());
        }
        Record::Carried(carried) => application.take_over(*carried),
        Record::Fallback(fallback) => application.fallback = Some(fallback),
        Record::PutBack => {
            if let Some(fallback) = application.fallback.take() {
                fallback.restore(upkeep);
                application.fall_back(*fallback);
            }
        }
        Record::Outdated { steps: outdated } => {
            steps.forget(&outdated);
            application.heading.outdated = outdated;
            application.may_have_old_secrets = false;
        }
        Record::SecretsWritten { path, file } if file.secrets.is_empty() => {
            upkeep.secret_files.remove(&path);
        }
        Record::SecretsWritten { path, file } => drop(upkeep.secret_files.insert(path, file)),
        Record::Entered(mut entered) => {
            entered.application = number;
            upkeep.config_entered(entered);
        }
        Record::Started { step, may_change } => {
            upkeep.restarts.step_started(&step, may_change);
            steps.start(step);
        }
        Record::RebootDeclared { step } => steps.declare_reboot(step),
        Record::Finished { step, effect, seconds, changes, paths } => {
            upkeep.restarts.step_finished(&step, changes);
            steps.finish(step, effect, seconds);
            application.archive_paths.extend(paths.iter());
        }
        Record::Failed { failure, seconds } => step_failed(steps, upkeep, number, failure, seconds),
        Record::Removed { step } => steps.note_removed(&step),
        Record::Left { config, position, answered } => {
            upkeep.restarts.config_left(&config, &answered);
            upkeep.config_left(&config, number);
            application.left_configs.extend(position);
        }
        Record::Flushed => steps.flush(),
        Record::Observed { snapshot } => {
            // No rotation may bring back a file that a command has removed, or has put a link in place of.
            upkeep.secret_files.retain(|path, _| {
                snapshot
                    .paths
                    .get(path)
                    .is_none_or(|left| left.as_ref().is_some_and(PathState::is_file))
            });
            application.observe(*snapshot);
            upkeep.restarts.all_configs_left();
        }
        Record::Repaired { snapshot: newer } => {
            if let Some(snapshot) = &mut application.snapshot {
                snapshot.absorb(*newer);
            }
        }
        Record::RestartsOwed { restarts } => {
            if let Some(snapshot) = &mut application.snapshot {
                snapshot.owed = restarts;
            }
        }
        Record::Timed { phase, seconds } => {
            *application.seconds_by_phase.entry(phase).or_default() += seconds;
        }
        Record::GatesOpened { seconds } => {
            upkeep.slowest_gates = Some(upkeep.slowest_gates.map_or(seconds, |it| it.max(seconds)));
        }
        Record::Spent { seconds } => application.spent = seconds,
        Record::Paused => {
            steps.excuse_failures();
            application.is_paused = true;
        }
        Record::LeftPool => leave_pool(application, ledger, upkeep),
        Record::Decided { outcome } => decide(application, ledger, upkeep, outcome),
        Record::MarkedUnhealthy => application.has_marked_unhealthy = true,
        Record::Departed { config } => upkeep.config_departed(&config, number),
        Record::Begun(_)
        | Record::CaughtUp(_)
        | Record::Signal(_)
        | Record::Found(_)
        | Record::MarkerLeft
        | Record::HookAnswered
        | Record::EnteredPool
        | Record::EnteredService
        | Record::BootService { .. }
        | Record::TeardownBegun
        | Record::TornDown { .. } => {}
    }
}

fn step_failed(
    steps: &mut Steps,
    upkeep: &mut Upkeep,
    number: u64,
    failure: Failure,
    seconds: f64,
) {
    let Some(id) = failure.step.clone() else { return };
    upkeep.restarts.step_failed(&id, failure.status.is_some());
    if id.section != Section::Commands && !steps.have_touched_beside(&id) {
        upkeep.config_untouched(&id.config, number);
    }
    steps.fail(id, failure, seconds);
}

/// The only place where the outcome of an application becomes something that others are told.
fn decide(
    application: &mut Application,
    ledger: &mut Ledger,
    upkeep: &mut Upkeep,
    outcome: Outcome,
) {
    let (heading, has_succeeded) = (&application.heading, outcome == Outcome::Success);
    upkeep.has_had_outcome = true;
    if has_succeeded {
        application.fallback = None;
    }
    if heading.is_rollback {
        if let Some(rollback) = upkeep.failed_update.as_mut().and_then(|it| it.rollback.as_mut()) {
            rollback.outcome = Some(outcome.clone());
        }
    } else if heading.is_update {
        upkeep.is_configured |= has_succeeded;
        if !application.is_rotation() {
            note_update(application, upkeep, &outcome);
        }
    } else {
        upkeep.failed_update = None;
        application.proven_request.take_if(|_| has_succeeded);
        upkeep.is_configured = has_succeeded || application.proven_request.is_some();
        for recipient in heading.audience.all() {
            let signal =
                StackSignal::new(recipient.clone(), outcome.failure().map(Failure::one_line));
            if heading.is_forced && heading.audience.addressee.as_ref() == Some(recipient) {
                ledger.put(signal);
            } else {
                ledger.promise(signal);
            }
        }
        if let Some(debt) = HookDebt::of(&heading.request, has_succeeded)
            && ledger.launch_hook != LaunchHook::Answered
        {
            ledger.launch_hook = LaunchHook::Owed(debt);
        }
    }
    application.outcome = Some(outcome);
}

fn note_update(update: &Application, upkeep: &mut Upkeep, outcome: &Outcome) {
    // An earlier attempt at the same metadata may have left it.
    let has_marker = upkeep.failed_update.as_ref().is_some_and(|earlier| earlier.has_marker);
    upkeep.failed_update =
        outcome.failure().zip(update.whole_metadata()).map(|(failure, fetched)| {
            let (metadata_digest, failure) = (fetched.metadata_digest(), failure.clone());
            FailedUpdate { metadata_digest, failure, has_marker, rollback: None }.into()
        });
}

/// The group runs its launch hook again, and the metadata may have changed meanwhile.
fn leave_pool(application: &mut Application, ledger: &mut Ledger, upkeep: &mut Upkeep) {
    let has_failed_to_launch = application.failure().is_some() && !ledger.has_served;
    ledger.place = Place::Service;
    ledger.has_served = true;
    ledger.launch_hook = LaunchHook::NotDue;
    if has_failed_to_launch && !upkeep.is_configured {
        if let Some(debt) = HookDebt::of(application.request(), false) {
            ledger.launch_hook = LaunchHook::Owed(debt);
        }
        return;
    }
    let is_forced = application.heading.is_forced && application.outcome.is_none();
    application.reopen();
    application.heading.is_forced = is_forced;
    application.heading.is_update = false;
    application.is_fetched_stale = !application.request().reads_standard_input();
    application.has_finished_steps = false;
    application.may_have_old_secrets = !upkeep.secret_files.is_empty() && !upkeep.is_torn_down;
    application.fallback = None;
    (application.heading.is_rollback, application.is_put_back) = (false, false);
    let was_rolled_back = upkeep.failed_update.take().is_some_and(|it| it.rollback.is_some());
    if std::mem::take(&mut upkeep.is_torn_down) || was_rolled_back {
        application.may_have_old_secrets = false;
        application.heading.is_first = false;
        application.heading.outdated.clear();
        application.steps = Steps::default();
        application.left_configs.clear();
        application.baked_services.clear();
    }
}

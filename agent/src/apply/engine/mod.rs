//! Applies a plan to the host, step by step.

mod on_host;
mod overlap;
mod prefetch;
mod roles;

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};
use std::time::Instant;

use anyhow::Result;

use crate::apply::failure::Failure;
use crate::apply::steps::{Applied, Context, Effect};
use crate::host::logs;
use crate::spec::config::{Change, Problem, Severity};
use crate::spec::mask;
use crate::spec::plan::{Action, Plan, Step};
pub use on_host::OnHost;
pub use roles::{History, Observer, StepRunner};

/// Why a plan was not applied to its end.
#[derive(Debug, Clone)]
pub enum Halt {
    Failed(Box<Failure>),
    /// A command has declared that the host is about to restart.
    Reboot,
}

/// Logs the plan's warnings, and refuses it with all its errors. `strict` counts our own keys' too.
pub fn refuse_if_invalid(plan: &Plan, strict: bool) -> Result<(), Box<Failure>> {
    for warning in plan.problems().filter(|problem| !is_fatal(problem, strict)) {
        log::warn!("{warning}");
    }
    check(plan, strict)
}

/// As [`refuse_if_invalid`], without the warnings.
pub fn check(plan: &Plan, strict: bool) -> Result<(), Box<Failure>> {
    plan.init.authentication.secrets().for_each(mask::remember);
    for remote in plan.steps().flat_map(|step| step.action.remotes()) {
        mask::remember_password(&remote.location.text);
    }
    let errors: Vec<&Problem> =
        plan.problems().filter(|problem| is_fatal(problem, strict)).collect();
    let reason = match errors.as_slice() {
        [] if strict => return plan.check_order().map_err(|error| Failure::new(error).into()),
        [] => return Ok(()),
        [only] => format!("{only}\n  Nothing was changed."),
        all => all.iter().fold(
            format!("the metadata has {} errors, so nothing was changed:", all.len()),
            |text, error| format!("{text}\n  {error}"),
        ),
    };
    Err(Failure::new(reason).into())
}

fn is_fatal(problem: &Problem, strict: bool) -> bool {
    problem.severity == Severity::Error || strict && problem.severity == Severity::StrictError
}

/// How a step's end is shown and logged.
pub fn step_line(step: impl std::fmt::Display, result: &str, seconds: f64) -> String {
    format!("{result:<11} {seconds:>7.2} s  {step}")
}

/// Frames a build in the log with the lines that people search for.
pub fn log_start() {
    log::info!("{}", logs::banner("Starting build"));
}

pub fn log_end(failure: Option<&Failure>) {
    let Some(failure) = failure else {
        return log::info!("{}", logs::banner("Build complete"));
    };
    if let Some(step) = &failure.step {
        log::error!("Error encountered during build of {}: {}", step.config, failure.reason);
    }
    log::error!("{}", logs::banner("BUILD FAILED!"));
    log::error!("Unhandled exception during build: {failure}");
}

/// Applies a plan that [`refuse_if_invalid`] has passed, in its order. The first failure ends it;
/// earlier work stays.
pub fn apply(plan: &Plan, context: &Context, observer: &dyn Observer) -> Result<(), Halt> {
    Engine::new(plan, &OnHost::new(context, &Vec::from_iter(plan.steps())), None, observer).apply()
}

/// As [`apply`], for what is left to do. Only here do `dependsOn` and declared reboots count.
pub fn apply_supervised(
    plan: &Plan,
    runner: &dyn StepRunner,
    history: &dyn History,
    observer: &dyn Observer,
) -> Result<(), Halt> {
    Engine::new(plan, runner, Some(history), observer).apply()
}

struct Engine<'a> {
    plan: &'a Plan<'a>,
    runner: &'a dyn StepRunner,
    /// `None` where nothing supervises the work.
    history: Option<&'a dyn History>,
    observer: &'a dyn Observer,
    halt: OnceLock<Halt>,
    announced_sets: Mutex<usize>,
    turns: Turns,
}

/// What overlapping configs must not do at once.
#[derive(Default)]
struct Turns {
    /// Shared by all steps, but taken alone by a command that reboots.
    host: RwLock<()>,
    /// One for both, since packages add accounts too.
    packages_and_accounts: Mutex<()>,
    services: Mutex<()>,
}

impl<'a> Engine<'a> {
    fn new(
        plan: &'a Plan,
        runner: &'a dyn StepRunner,
        history: Option<&'a dyn History>,
        observer: &'a dyn Observer,
    ) -> Self {
        let (halt, announced_sets, turns) = Default::default();
        Self { plan, runner, history, observer, halt, announced_sets, turns }
    }

    fn apply(&self) -> Result<(), Halt> {
        let plan = self.plan;
        log::info!("Running configSets: {}", plan.sets.join(", "));
        if self.history.is_some() && plan.configs.iter().any(|config| config.needs.is_some()) {
            overlap::apply(self);
        } else {
            for position in (0..plan.configs.len()).take_while(|_| self.halt.get().is_none()) {
                self.apply_config(position);
            }
        }
        if let Some(halt) = self.halt.get() {
            return Err(halt.clone());
        }
        self.announce_sets(plan.sets.len());
        log::info!("ConfigSets completed");
        Ok(())
    }

    fn announce_sets(&self, count: usize) {
        let mut announced = self.announced_sets.lock().unwrap_or_else(PoisonError::into_inner);
        for name in self.plan.sets.iter().take(count).skip(*announced) {
            log::info!("Running configSet {name}");
            logs::commands::heading('*', &format!("ConfigSet {name}"));
        }
        *announced = count.max(*announced);
    }

    fn apply_config(&self, position: usize) {
        let Some(planned) = self.plan.configs.get(position) else { return };
        self.announce_sets(planned.set + 1);
        log::info!("Running config {}", planned.config.name);
        logs::commands::heading('+', &format!("Config {}", planned.config.name));
        let is_pending = |step: &&Step| !self.history.is_some_and(|history| history.is_done(step));
        // A certificate must not be replaced when its key cannot be. After the first command
        // nothing is certain, since that may make what the others need.
        let first_command =
            planned.steps.iter().position(|it| matches!(it.action, Action::Command(_)));
        let certain = planned.steps.iter().take(first_command.map_or(usize::MAX, |at| at + 1));
        if !certain.filter(is_pending).all(|step| self.prepare(step)) {
            return;
        }
        self.observer.config_starts(position, planned);
        let mut changes =
            self.history.map(|history| history.owed_changes(planned)).unwrap_or_default();
        for step in planned.steps.iter().filter(is_pending) {
            match self.take_step(position, step, &changes) {
                Some(more) => changes.extend(more),
                None => return,
            }
        }
        self.observer.config_ends(position, planned);
    }

    /// False if the step has failed already.
    fn prepare(&self, step: &Step) -> bool {
        let began = Instant::now();
        let Err(error) = self.runner.prepare(step.action) else { return true };
        let result = Err(Failure::of_step(&step.id, &error));
        self.conclude(step, result, began).is_some()
    }

    fn act(&self, position: usize, step: &Step, changes: &BTreeSet<Change>) -> Result<Applied> {
        if let Some(history) = self.history {
            history.allow_start(step)?;
        }
        self.observer.step_starts(position, step);
        match step.action {
            Action::Service(service) => {
                let baked = self.history.and_then(|history| history.baked_state(step));
                let entry = baked.map(|state| state.entry_for(service));
                self.runner.run(Action::Service(entry.as_ref().unwrap_or(service)), changes, &|| ())
            }
            action if self.reboots(step) => {
                self.runner.run(action, changes, &|| self.observer.reboot_comes(step))
            }
            action => self.runner.run(action, changes, &|| ()),
        }
    }

    fn reboots(&self, step: &Step) -> bool {
        self.history.is_some() && step.action.reboots()
    }

    /// What the step changed; `None` if the run has halted.
    fn take_step(
        &self,
        position: usize,
        step: &Step,
        changes: &BTreeSet<Change>,
    ) -> Option<Vec<Change>> {
        let (_alone, _with_others);
        if self.reboots(step) {
            _alone = self.turns.host.write();
        } else {
            _with_others = self.turns.host.read();
        }
        let _turn = match step.action {
            Action::Packages(_) | Action::Group(_) | Action::User(_) => {
                Some(self.turns.packages_and_accounts.lock())
            }
            Action::Service(_) => Some(self.turns.services.lock()),
            Action::Source(_) | Action::File(_) | Action::Command(_) => None,
        };
        if self.halt.get().is_some() {
            return None;
        }
        let began = Instant::now();
        let result =
            self.act(position, step, changes).map_err(|error| Failure::of_step(&step.id, &error));
        self.conclude(step, result, began)
    }

    fn conclude(
        &self,
        step: &Step,
        result: Result<Applied, Failure>,
        began: Instant,
    ) -> Option<Vec<Change>> {
        let time = began.elapsed();
        let word = result.as_ref().map_or("failed", |applied| applied.effect.name());
        self.observer.step_ends(step, result.as_ref(), time);
        log::info!("Step: {}", step_line(&step.id, word, time.as_secs_f64()));
        let halt = match result {
            Ok(applied) if self.reboots(step) && applied.effect == Effect::Changed => Halt::Reboot,
            Ok(applied) => return Some(applied.changes),
            Err(failure) => Halt::Failed(failure.into()),
        };
        let _ = self.halt.set(halt);
        None
    }
}

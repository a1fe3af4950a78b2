//! Applies what is left of a plan, tells the supervisor of each step, and flushes as seldom as resuming allows.
//!
//! Only a command cannot safely be done twice. So the disks are flushed around commands and before
//! package managers, and a whole section of files shares one flush of the journal.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::apply::engine::{self, Halt, History, Observer, StepRunner};
use crate::apply::failure::Failure;
use crate::apply::image::services::ServiceState;
use crate::apply::image::skip::Skipped;
use crate::apply::snapshot::Snapshot;
use crate::apply::steps::{Applied, Effect};
use crate::host::packed_list::PackedList;
use crate::host::paths;
use crate::lifecycle::journal::{
    FoundService, PendingTeardown, Progress, Record, SecretFile, TeardownCommand,
};
use crate::lifecycle::run::protocol::{Line, Message, Past};
use crate::lifecycle::teardown;
use crate::spec::config::{Change, File, Service, ServiceManager};
use crate::spec::plan::{Action, Plan, PlannedConfig, Step, StepId};

/// A step that takes the host down with it would otherwise do so for ever.
const MOST_STARTS: u32 = 3;

/// What a worker does to its host, so that a simulation can stand in for it.
pub trait Workplace: Sync {
    fn baked(&self, plan: &Plan) -> Result<Skipped>;
    /// `pending` are the steps that it will be given.
    fn runner<'s>(&'s self, pending: &[&'s Step]) -> Box<dyn StepRunner + 's>;
    /// Notes what a repair will need to know of a step that has just ended.
    fn witness(&self, action: Action, applied: &Applied);
    fn tear_down(&self, command: TeardownCommand) -> Result<Effect>;
    fn has(&self, path: &str) -> bool;
    fn flush(&self) -> Result<()>;
    fn observe(&self, steps: &[&Step], archive_paths: &PackedList) -> Snapshot;
    /// Keeps what these entries will replace. What is kept already stays as it is.
    fn keep(&self, files: &[&File]) -> Result<()>;
    /// Undoes all that was kept, of archives too.
    fn put_back(&self) -> Result<()>;
    fn look_at(&self, service: &Service) -> ServiceState;
    /// Whether it is known to have started, stopped or reloaded since then.
    fn has_moved_since(&self, service: &Service, uptime: Duration) -> bool;
    /// Brings a service to the state that the entry asks for, and restarts it if that is to run.
    fn restore_service(&self, service: &Service) -> Result<Effect>;
    /// Ends the steps that are running, and the worker.
    fn abandon(&self);
}

struct Recorder<'a> {
    plan: &'a Plan<'a>,
    past: &'a Past,
    host: &'a dyn Workplace,
    line: &'a dyn Line,
    baked: HashSet<StepId>,
    baked_services: HashMap<StepId, ServiceState>,
    /// Finished steps whose files a reboot has taken.
    lost: HashSet<&'a StepId>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    has_unflushed_changes: bool,
    /// Why a flush failed. No later one can vouch for what it lost.
    flush_failure: Option<String>,
    /// The positions of the configs whose files the journal durably shows as begun.
    writing_files: BTreeSet<usize>,
    /// The configs whose files have been kept.
    kept_configs: BTreeSet<String>,
    left_configs: BTreeSet<usize>,
    archive_paths: PackedList,
    /// The finished steps that wrote where a reboot empties, with their paths, while any of those is there.
    volatile: Vec<(StepId, PackedList)>,
}

impl Tally {
    fn vouch(&self) -> Result<()> {
        match &self.flush_failure {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }
}

/// True if every step is done; false at a declared reboot.
pub fn apply(
    plan: &Plan,
    past: &Past,
    host: &dyn Workplace,
    line: &dyn Line,
) -> Result<bool, Box<Failure>> {
    let recorder = Recorder::new(plan, past, host, line).map_err(Failure::new)?;
    let not_torn_down = teardown::departed(
        &past.teardowns,
        plan,
        past.number,
        |command| host.tear_down(command),
        |text| line.tell(Message::Show(text.to_owned())),
        |record| recorder.record_durably(record),
    );
    let pending: Vec<&Step> = plan.steps().filter(|step| !recorder.is_done(step)).collect();
    let applied = engine::apply_supervised(plan, &*host.runner(&pending), &recorder, &recorder);
    // A failure is reported at once; its steps need not last, since nothing resumes it.
    if let Err(Halt::Failed(failure)) = applied {
        return Err(failure);
    }
    let tally = &mut *recorder.tally();
    recorder.flush_changes(tally);
    tally.vouch().map_err(Failure::new)?;
    if applied.is_err() {
        line.tell(Message::Sync);
        return Ok(false);
    }
    if let Some(failure) = not_torn_down.into_iter().next() {
        return Err(failure.into());
    }
    let own: Vec<&Step> = plan.steps().filter(|step| !past.spares(&step.id)).collect();
    let archive_paths =
        if past.is_rotation() { &PackedList::default() } else { &tally.archive_paths };
    recorder.record(Record::Observed { snapshot: host.observe(&own, archive_paths).into() });
    Ok(true)
}

impl<'a> Recorder<'a> {
    fn new(
        plan: &'a Plan,
        past: &'a Past,
        host: &'a dyn Workplace,
        line: &'a dyn Line,
    ) -> Result<Self> {
        let mut tally = Tally {
            has_unflushed_changes: !past.steps.is_empty(),
            left_configs: past.left_configs.clone(),
            archive_paths: past.archive_paths.clone(),
            ..Tally::default()
        };
        let skipped = if past.may_skip_baked { host.baked(plan)? } else { Skipped::default() };
        for text in skipped.explanation {
            log::info!("{text}");
            line.tell(Message::Show(text));
        }
        let baked = skipped.steps.iter().cloned().collect();
        let baked_services = past.baked_services.iter().chain(&skipped.services).cloned().collect();
        if !skipped.steps.is_empty() || !skipped.services.is_empty() {
            tally.archive_paths.extend(skipped.archive_paths.iter());
            line.tell(Message::Record(Record::Baked {
                steps: skipped.steps,
                paths: skipped.archive_paths,
                services: skipped.services,
            }));
        }
        let mut recorder = Self {
            plan,
            past,
            host,
            line,
            baked,
            baked_services,
            lost: HashSet::new(),
            tally: Mutex::default(),
        };
        for step in plan.steps() {
            let was_removed = past.steps.get(&step.id).is_some_and(|earlier| earlier.was_removed);
            if !recorder.is_done(step) || was_removed || past.spares(&step.id) {
                continue;
            }
            let paths = volatile_paths(step, &tally.archive_paths);
            if paths.iter().any(|path| host.has(&path)) {
                tally.volatile.push((step.id.clone(), paths));
            } else if !paths.is_empty() {
                recorder.lost.insert(&step.id);
            }
        }
        Ok(Self { tally: Mutex::new(tally), ..recorder })
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, record: Record) {
        self.line.tell(Message::Record(record));
    }

    fn record_durably(&self, record: Record) {
        self.record(record);
        self.line.tell(Message::Sync);
    }

    /// The tally stays locked meanwhile, so no step can finish between the flush and its record.
    fn flush_changes(&self, tally: &mut Tally) -> bool {
        let is_due =
            std::mem::take(&mut tally.has_unflushed_changes) && tally.flush_failure.is_none();
        if is_due {
            match self.host.flush() {
                Ok(()) => self.record(Record::Flushed),
                Err(error) => tally.flush_failure = Some(format!("{error:#}")),
            }
        }
        is_due
    }

    /// Notes what a rollback would have to bring back. Archives do so themselves, once they know their paths.
    fn keep(&self, step: &Step, tally: &mut Tally) -> Result<()> {
        match step.action {
            // All at once, for one flush.
            Action::File(_) if tally.kept_configs.insert(step.id.config.clone()) => {
                let pending = self
                    .plan
                    .steps()
                    .filter(|it| it.id.config == step.id.config && !self.is_done(it));
                let files = pending.filter_map(|it| match it.action {
                    Action::File(file) => Some(file),
                    _ => None,
                });
                self.host.keep(&files.collect::<Vec<_>>())
            }
            // A link that has been made since may lead it elsewhere.
            Action::File(file) => self.host.keep(&[file]),
            Action::Service(service) => {
                self.record(Record::Found(FoundService {
                    step: step.id.clone(),
                    is_sysvinit: service.manager == ServiceManager::Sysvinit,
                    state: self.host.look_at(service),
                }));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn effect_before(&self, step: &Step) -> Option<Effect> {
        match self.past.steps.get(&step.id).map(|earlier| &earlier.progress) {
            Some(Progress::Finished(effect)) => Some(*effect),
            _ => self.baked.get(&step.id).map(|_| Effect::Baked),
        }
    }

    /// The inherited changes that are done with once this config is: no service is left that waits for them.
    fn answered_by(&self, config: &PlannedConfig, left: &BTreeSet<usize>) -> Vec<Change> {
        let inherited = &self.past.restarts.inherited;
        if inherited.is_empty() {
            return Vec::new();
        }
        let made = config.steps.iter().flat_map(|step| step.action.possible_changes());
        let mut answered: BTreeSet<Change> = made.chain(triggers(config).cloned()).collect();
        for (_, later) in self.plan.configs.iter().enumerate().filter(|(at, _)| !left.contains(at))
        {
            for trigger in triggers(later) {
                answered.remove(trigger);
            }
        }
        answered.intersection(inherited).cloned().collect()
    }
}

impl History for Recorder<'_> {
    fn is_done(&self, step: &Step) -> bool {
        self.past.spares(&step.id)
            || self.effect_before(step).is_some() && !self.lost.contains(&step.id)
    }

    fn baked_state(&self, step: &Step) -> Option<ServiceState> {
        self.baked_services.get(&step.id).copied()
    }

    fn owed_changes(&self, config: &PlannedConfig) -> BTreeSet<Change> {
        self.past.restarts.owed_by(&config.config.name)
    }

    fn allow_start(&self, step: &Step) -> Result<()> {
        ensure!(
            self.past.steps.get(&step.id).is_none_or(|earlier| earlier.open_starts < MOST_STARTS),
            "this step was started {MOST_STARTS} times, and the host or the agent went down each time"
        );
        // Here, so that nothing is built on work that the disk has lost.
        let tally = &mut *self.tally();
        if matches!(step.action, Action::Command(_) | Action::Packages(_)) {
            self.flush_changes(tally);
        }
        if self.past.keeping.is_some() {
            self.keep(step, tally)?;
        }
        tally.vouch()
    }
}

impl Observer for Recorder<'_> {
    fn config_starts(&self, position: usize, planned: &PlannedConfig) {
        if !self.past.left_configs.contains(&position) {
            self.record(Record::Entered(PendingTeardown {
                config: planned.config.name.clone(),
                position: Some(position),
                sets: self.plan.sets.clone(),
                teardown: planned.config.teardown_as_written(),
                application: self.past.number,
                departed_in: None,
            }));
        }
    }

    fn config_ends(&self, position: usize, planned: &PlannedConfig) {
        let left = &mut self.tally().left_configs;
        if left.insert(position) {
            let (config, answered) = (planned.config.name.clone(), self.answered_by(planned, left));
            self.record(Record::Left { config, position: Some(position), answered });
        }
    }

    fn step_starts(&self, position: usize, step: &Step) {
        let tally = &mut *self.tally();
        let started = |may_change| Record::Started { step: step.id.clone(), may_change };
        if !matches!(step.action, Action::File(_)) {
            self.record_durably(started(step.action.possible_changes()));
        } else if tally.writing_files.insert(position) {
            let steps =
                self.plan.configs.get(position).into_iter().flat_map(|config| &config.steps);
            let files =
                steps.filter(|it| matches!(it.action, Action::File(_)) && !self.is_done(it));
            self.record_durably(started(
                files.flat_map(|it| it.action.possible_changes()).collect(),
            ));
        } else if self.past.steps.get(&step.id).is_some_and(|earlier| earlier.open_starts > 0) {
            // A step that is started again may be what takes the host down, so that start must count.
            self.record_durably(started(Vec::new()));
        } else {
            self.record(started(Vec::new()));
        }
    }

    fn reboot_comes(&self, step: &Step) {
        self.record_durably(Record::RebootDeclared { step: step.id.clone() });
    }

    fn step_ends(&self, step: &Step, result: Result<&Applied, &Failure>, time: Duration) {
        // Before the tally, whose lock another config may hold for a whole flush.
        if let Ok(applied) = result {
            self.host.witness(step.action, applied);
        }
        let (tally, seconds) = (&mut *self.tally(), time.as_secs_f64());
        let show = |word| self.line.tell(Message::Show(engine::step_line(&step.id, word, seconds)));
        let applied = match result {
            Ok(applied) => applied,
            Err(failure) => {
                self.record(Record::Failed { failure: failure.clone(), seconds });
                return show("failed");
            }
        };
        tally.has_unflushed_changes |= matches!(applied.effect, Effect::Changed | Effect::Ignored);
        let paths = applied.paths.clone();
        tally.archive_paths.extend(paths.iter());
        let volatile = volatile_paths(step, &paths);
        if !volatile.is_empty() {
            tally.volatile.push((step.id.clone(), volatile));
        }
        if let Some(versions) = applied.secret_versions.clone() {
            let file = SecretFile { secrets: step.action.secrets().to_vec(), versions };
            self.record(Record::SecretsWritten { path: step.id.key.clone(), file });
        }
        // Before the flush, which may be long: a mere kill in it must not repeat the command.
        let (effect, changes) = (applied.effect, applied.changes.clone());
        self.record(Record::Finished { step: step.id.clone(), effect, seconds, changes, paths });
        if matches!(step.action, Action::Command(_)) {
            let is_gone =
                |(_, paths): &mut (_, PackedList)| !paths.iter().any(|it| self.host.has(&it));
            for (step, _) in tally.volatile.extract_if(.., is_gone) {
                self.record(Record::Removed { step });
            }
            // A command is shown as finished only once a power loss cannot undo that.
            if self.flush_changes(tally) {
                self.line.tell(Message::Sync);
            }
        }
        show(effect.name());
    }

    fn abandon(&self, failure: &Failure) {
        self.line.tell(Message::Verdict(Err(failure.clone().into())));
        self.host.abandon();
    }
}

fn triggers<'a>(config: &'a PlannedConfig) -> impl Iterator<Item = &'a Change> {
    config.config.services.iter().flat_map(|service| &service.triggers)
}

/// What the step has written to folders that a reboot empties. An archive's are among `unpacked`.
fn volatile_paths(step: &Step, unpacked: &PackedList) -> PackedList {
    match step.action {
        Action::File(file) if paths::is_emptied_at_boot(&file.path) => {
            PackedList::from_iter([file.path.clone()])
        }
        Action::Source(source) if paths::is_emptied_at_boot(&source.directory) => {
            let folder = Path::new(&source.directory);
            let is_inside =
                |path: &String| Path::new(path).parent().is_some_and(|it| it.starts_with(folder));
            unpacked.iter().filter(is_inside).collect()
        }
        _ => PackedList::default(),
    }
}

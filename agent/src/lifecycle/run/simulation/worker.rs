//! A simulated worker: the real engine and recorder, on a host that is a few maps.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::calls;
use super::process::Process;
use super::templates::{BAD_COMMAND, BAD_FILE, SCRIPT, SETTINGS};
use super::world::Text;
use crate::apply::engine::StepRunner;
use crate::apply::failure::Failure;
use crate::apply::image::services::ServiceState;
use crate::apply::image::skip::Skipped;
use crate::apply::snapshot::Snapshot;
use crate::apply::steps::{Applied, Effect};
use crate::host::packed_list::PackedList;
use crate::lifecycle::journal::{Fetched, Progress, Record, TeardownCommand};
use crate::lifecycle::run::protocol::{Job, Line, Message, Past, Task};
use crate::lifecycle::run::worker::recorder::{self, Workplace};
use crate::lifecycle::run::worker::rollback;
use crate::lifecycle::run::world::{Machine, WorkerLoss};
use crate::spec::config::{Change, File, Service};
use crate::spec::plan::{Action, Plan, Step};

/// The payload that ends a worker.
struct WorkerEnd;

struct Worker<'a, 'h> {
    process: &'a Process<'a>,
    job: &'a Job,
    number: u64,
    release: usize,
    socket: Mutex<Socket<'h>>,
}

struct Socket<'h> {
    /// What the supervisor has not read yet, and never will if it is killed.
    unread: Vec<Message>,
    hear: &'h mut (dyn FnMut(Option<Message>) + Send),
    config: String,
    last_finished: String,
}

pub fn work(
    process: &Process,
    job: &Job,
    hear: &mut (dyn FnMut(Option<Message>) + Send),
) -> Result<(), WorkerLoss> {
    let template_of =
        |it: &Fetched| &process.world.templates[it.metadata.as_u64().unwrap_or_default() as usize];
    let template = template_of(&job.fetched);
    assert!(!job.fetched.metadata.is_null() || !matches!(job.task, Task::Apply(_)));
    let number = if let Task::Apply(past) = &job.task { past.number } else { 0 };
    let socket =
        Socket { unread: Vec::new(), hear, config: String::new(), last_finished: String::new() };
    let worker =
        Worker { process, job, number, release: template.release, socket: Mutex::new(socket) };
    let ended = catch_unwind(AssertUnwindSafe(|| {
        worker.tick();
        let verdict = match &job.task {
            Task::Apply(past) => Plan::new(&template.init, &job.request.sets)
                .map_err(|error| Failure::new(error).into())
                .and_then(|plan| recorder::apply(&plan, past, &worker, &worker).map(drop)),
            Task::RollBack(undo) => {
                let init = undo.fallback.fetched.as_ref().map(|it| &template_of(it).init);
                let plan = init.and_then(|init| Plan::new(init, &job.request.sets).ok());
                rollback::roll_back(undo, plan.as_ref(), &worker, &worker)
            }
            Task::Pass { .. } => worker.pass_gates(),
        };
        worker.tell(Message::Verdict(verdict));
    }));
    let has_died = match ended {
        Err(payload) if !payload.is::<WorkerEnd>() => resume_unwind(payload),
        ended => ended.is_err(),
    };
    worker.socket.into_inner().unwrap_or_else(PoisonError::into_inner).drain();
    match process.interruption() {
        Some(interruption) if has_died => Err(WorkerLoss::Interrupted(interruption)),
        None if has_died => Err(WorkerLoss::Died("killed by signal 9".into())),
        _ => Ok(()),
    }
}

/// For a teardown of the whole host, too.
pub fn leave(process: &Process, command: TeardownCommand) -> Result<Effect> {
    process.tick();
    let host = &mut process.world.truth().host;
    ensure!(!host.is_teardown_failing, "could not leave");
    let release = command.written["command"].as_str().unwrap().parse().unwrap();
    host.joined.remove(&(command.config.to_owned(), release));
    Ok(Effect::Changed)
}

impl Socket<'_> {
    fn drain(&mut self) {
        for message in self.unread.drain(..) {
            (self.hear)(Some(message));
        }
    }
}

impl Worker<'_, '_> {
    fn tick(&self) {
        self.process.tick();
        if std::mem::take(&mut self.process.life().has_bystander) {
            calls::run_without_lock(self.process.world);
        }
        let is_doomed = std::mem::take(&mut self.process.life().has_doomed_worker);
        if is_doomed || self.process.interruption().is_some() {
            resume_unwind(Box::new(WorkerEnd));
        }
    }

    fn past(&self) -> Option<&Past> {
        if let Task::Apply(past) = &self.job.task { Some(past) } else { None }
    }

    /// The number under which the old files are kept.
    fn keeping(&self) -> u64 {
        match &self.job.task {
            Task::RollBack(undo) => undo.fallback.number,
            _ => self.past().and_then(|past| past.keeping).unwrap().number,
        }
    }

    fn pass_gates(&self) -> Result<(), Box<Failure>> {
        let mut truth = self.process.world.truth();
        if truth.host.are_gates_closed {
            return Err(Failure::new("a gate cannot open").into());
        }
        truth.host.completed_sets.insert(self.job.request.sets[0].clone());
        Ok(())
    }

    fn command(&self, name: &str) -> Result<Applied> {
        let config = self.socket.lock().unwrap().config.clone();
        let (id, mut truth) =
            ((self.number, format!("{config} {name}")), self.process.world.truth());
        let is_repeat = truth.host.shown.contains(&id)
            && !truth.volumes.has_lost_progress
            && !truth.host.was_torn_down;
        truth.require(!is_repeat, "a command that was shown as finished does not run again");
        truth.require(!self.past().is_some_and(Past::is_rotation), "a rotation runs no command");
        truth.host.commands_run += 1;
        ensure!(name != BAD_COMMAND, "it fails");
        if name == "join" {
            let has_script = config == "cluster"
                || truth.host.files.get(SCRIPT).is_some_and(|it| it.release == self.release);
            truth.require(has_script, "a command finds the script that its config put in /tmp");
            truth.host.joined.insert((config, self.release));
        }
        truth.host.ran.insert(id);
        Ok(Applied::changed("commands", [name]))
    }
}

impl Line for Worker<'_, '_> {
    fn tell(&self, message: Message) {
        let mut socket = self.socket.lock().unwrap();
        let mut truth = self.process.world.truth();
        match &message {
            Message::Record(Record::Started { step, .. }) => socket.config.clone_from(&step.config),
            Message::Record(Record::Finished { step, .. }) => {
                socket.last_finished = format!("{} {}", step.config, step.key);
            }
            Message::Show(line) if line.starts_with("changed") && line.contains("> commands >") => {
                truth.host.shown.insert((self.number, socket.last_finished.clone()));
            }
            Message::Record(Record::PutBack) => {
                let host = &truth.host;
                if let Some(&(before, was_served)) = host.before_update.get(&self.keeping()) {
                    let is_back = host.flushed_files.get(SETTINGS).copied() == before;
                    // Without the old metadata, its services are not known.
                    let is_served =
                        !was_served || host.serving == before || truth.volumes.has_lost_progress;
                    truth.require(is_back, "a rollback has the old files on the disk");
                    truth.require(is_served, "after a rollback, the service has the old files");
                }
            }
            // The config's new release has taken the place of the old.
            Message::Record(Record::Left { config, .. }) => {
                truth
                    .host
                    .joined
                    .retain(|(name, release)| name != config || *release == self.release);
            }
            _ => {}
        }
        let is_read = matches!(message, Message::Sync) || truth.chance(50);
        drop(truth);
        socket.unread.push(message);
        if is_read {
            socket.drain();
        }
    }
}

impl StepRunner for &Worker<'_, '_> {
    fn run(
        &self,
        action: Action,
        changes: &BTreeSet<Change>,
        past_test: &dyn Fn(),
    ) -> Result<Applied> {
        self.tick();
        let applied = match action {
            Action::Command(command) => {
                past_test();
                self.command(&command.name)?
            }
            Action::File(file) => {
                ensure!(file.path != BAD_FILE, "no such user");
                let mut truth = self.process.world.truth();
                let secret = (!file.secrets.is_empty()).then_some(truth.stack.secret);
                let text = Text { release: self.release, secret };
                let has_changed = truth.host.files.insert(file.path.clone(), text) != Some(text);
                Applied {
                    secret_versions: secret.map(|_| truth.stack.secret_versions()),
                    ..Applied::changed("files", has_changed.then_some(&file.path))
                }
            }
            Action::Service(service) => {
                let host = &mut self.process.world.truth().host;
                let is_due = host.serving.is_none()
                    || service.triggers.iter().any(|it| changes.contains(it));
                if is_due {
                    host.serving = host.files.get(SETTINGS).copied();
                }
                Applied {
                    effect: if is_due { Effect::Changed } else { Effect::Unchanged },
                    ..Applied::default()
                }
            }
            _ => unreachable!("the templates have no other section"),
        };
        self.tick();
        Ok(applied)
    }
}

impl Workplace for Worker<'_, '_> {
    fn baked(&self, _: &Plan) -> Result<Skipped> {
        Ok(Skipped::default())
    }

    fn runner<'s>(&'s self, _: &[&'s Step]) -> Box<dyn StepRunner + 's> {
        Box::new(self)
    }

    fn witness(&self, _: Action, _: &Applied) {}

    fn tear_down(&self, command: TeardownCommand) -> Result<Effect> {
        self.tick();
        leave(self.process, command)
    }

    fn has(&self, path: &str) -> bool {
        self.process.world.truth().host.files.contains_key(path)
    }

    fn flush(&self) -> Result<()> {
        self.process.flush_disks()
    }

    /// The agent holds that every step is done, so this is where that is put to the test.
    fn observe(&self, steps: &[&Step], _: &PackedList) -> Snapshot {
        let mut truth = self.process.world.truth();
        for step in steps {
            let (host, release) = (&truth.host, Some(self.release));
            let (holds, promise) = match step.action {
                Action::File(file) => (
                    host.flushed_files.get(&file.path).map(|it| it.release) == release,
                    "a complete run has its files on the disk",
                ),
                // It may have been cut short by the reboot that it declared.
                Action::Command(_) if step.action.reboots() => continue,
                Action::Command(command) => {
                    let id = (self.number, format!("{} {}", step.id.config, command.name));
                    // A rotation takes over the commands that ran before it.
                    let earlier = self.past().and_then(|past| past.steps.get(&step.id));
                    let is_carried = earlier
                        .is_some_and(|it| it.progress == Progress::Finished(Effect::Unchanged))
                        && host.ran.iter().any(|(_, name)| *name == id.1);
                    (host.ran.contains(&id) || is_carried, "a complete run has run its commands")
                }
                _ => (
                    host.serving.is_some() && host.serving == host.files.get(SETTINGS).copied(),
                    "no restart is lost",
                ),
            };
            let is_excused = promise == "no restart is lost" && truth.volumes.has_lost_journal;
            truth.require(holds || is_excused, promise);
        }
        if self.job.request.gates.is_empty() {
            truth.host.completed_sets.insert(self.job.request.sets[0].clone());
        }
        Snapshot::default()
    }

    fn keep(&self, files: &[&File]) -> Result<()> {
        self.flush()?;
        let (host, number) = (&mut self.process.world.truth().host, self.keeping());
        let settings = host.files.get(SETTINGS).copied();
        let is_served = settings.is_some() && host.serving == settings;
        host.before_update.entry(number).or_insert((settings, is_served));
        for path in files.iter().map(|file| &file.path) {
            host.kept.entry((number, path.clone())).or_insert(host.files.get(path).copied());
        }
        Ok(())
    }

    fn put_back(&self) -> Result<()> {
        let kept = self.process.world.truth().host.kept.clone();
        for ((_, path), old) in kept.into_iter().filter(|((it, _), _)| *it == self.keeping()) {
            self.tick();
            let files = &mut self.process.world.truth().host.files;
            files.remove(&path);
            files.extend(old.map(|old| (path, old)));
        }
        Ok(())
    }

    fn look_at(&self, _: &Service) -> ServiceState {
        let running = Some(self.process.world.truth().host.serving.is_some());
        ServiceState { enabled: None, running }
    }

    fn has_moved_since(&self, _: &Service, _: Duration) -> bool {
        false
    }

    fn restore_service(&self, service: &Service) -> Result<Effect> {
        self.tick();
        let host = &mut self.process.world.truth().host;
        host.serving = host.files.get(SETTINGS).copied().filter(|_| service.running == Some(true));
        Ok(Effect::Changed)
    }

    fn abandon(&self) {}
}

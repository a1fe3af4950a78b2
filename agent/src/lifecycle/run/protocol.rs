//! What a supervisor and its worker say to each other, as JSON lines on a socket.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::apply::failure::Failure;
use crate::apply::image::services::ServiceState;
use crate::apply::path_state::PathState;
use crate::host::packed_list::PackedList;
use crate::lifecycle::gates::Gate;
use crate::lifecycle::journal::{
    Fallback, Fetched, PendingTeardown, Record, Restarts, SecretFile, Steps,
};
use crate::lifecycle::request::Request;
use crate::spec::mask::MaskList;
use crate::spec::plan::StepId;

/// The supervisor lowers its own, and tells the worker what it was.
pub const OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// The worker's way to its supervisor.
pub trait Line: Sync {
    /// Returns from [`Message::Sync`] only once it has been answered.
    fn tell(&self, message: Message);
}

/// What a worker that is a process of its own is told, before its job.
#[derive(Serialize, Deserialize)]
pub struct Briefing {
    pub oom_score: String,
    /// `None` unless an earlier worker has read the secrets.
    pub masks: Option<MaskList>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub request: Request,
    pub fetched: Fetched,
    pub time_left: Duration,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    Apply(Box<Past>),
    RollBack(Box<Undo>),
    Pass { gates: Vec<Gate>, instance: Option<String> },
}

/// What the journal says when a worker starts. The worker only reads it.
#[derive(Serialize, Deserialize)]
pub struct Past {
    /// The application's.
    pub number: u64,
    pub is_update: bool,
    /// The image's seal still describes the host.
    pub may_skip_baked: bool,
    pub steps: Steps,
    pub left_configs: BTreeSet<usize>,
    pub archive_paths: PackedList,
    pub baked_services: Vec<(StepId, ServiceState)>,
    pub restarts: Restarts,
    pub teardowns: Vec<PendingTeardown>,
    /// The steps that are taken again for new versions of secrets.
    pub outdated: Vec<StepId>,
    /// How the files among those were left.
    pub outdated_files: BTreeMap<String, PathState>,
    pub secret_files: BTreeMap<String, SecretFile>,
    /// Set for an update that may have to be rolled back.
    pub keeping: Option<Keeping>,
}

/// Where an update keeps what it replaces.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Keeping {
    pub number: u64,
    /// Something must be there already.
    pub has_written: bool,
}

/// What the journal says when a worker starts to roll back.
#[derive(Serialize, Deserialize)]
pub struct Undo {
    /// The application's.
    pub number: u64,
    pub fallback: Fallback,
    /// Since the update began.
    pub has_rebooted: bool,
    pub teardowns: Vec<PendingTeardown>,
}

/// From the worker.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Record(Record),
    /// The worker waits until all records so far are durable, which the supervisor says with a byte.
    Sync,
    /// A line to print, which the log has already.
    Show(String),
    /// The process group of a daemon that a finished command has left behind.
    Released(i32),
    /// The last lines of the program that is running.
    Output(String),
    ClosedGates(String),
    Masks(MaskList),
    Verdict(Result<(), Box<Failure>>),
}

impl Keeping {
    pub fn of(fallback: &Fallback) -> Self {
        Self { number: fallback.number, has_written: fallback.has_written() }
    }
}

impl Past {
    pub fn is_rotation(&self) -> bool {
        self.is_update && !self.outdated.is_empty()
    }

    /// Whether the step is none of a rotation's business.
    pub fn spares(&self, step: &StepId) -> bool {
        self.is_rotation() && !self.outdated.contains(step)
    }
}

//! The lines of the journal. Later releases must go on reading every one of them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fallback::{Fallback, FoundService};
use super::ledger::{Ledger, Recipient, StackSignal};
use super::upkeep::{PendingTeardown, SecretFile, Upkeep};
use crate::apply::failure::Failure;
use crate::apply::image::services::ServiceState;
use crate::apply::snapshot::Snapshot;
use crate::apply::steps::Effect;
use crate::host::identity::Identity;
use crate::host::packed_list::PackedList;
use crate::lifecycle::request::Request;
use crate::spec::config::{Authentication, Change};
use crate::spec::plan::StepId;

pub const FORMAT: u32 = 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Record {
    /// Always and only the first line.
    Begun(Box<Begun>),
    /// Stands for the records that a full disk did not take.
    CaughtUp(Box<CaughtUp>),
    /// Another process has taken the application up. `as_run` makes a run of an update.
    Resumed {
        boot: String,
        request: Box<Request>,
        as_run: bool,
    },
    /// An application that had an outcome is under way again.
    Reopened,
    /// Who is to hear the outcome.
    Addressed(Box<Audience>),
    #[serde(rename = "planned")]
    Fetched(Box<Fetched>),
    /// These steps were done when the image was built.
    Baked {
        steps: Vec<StepId>,
        paths: PackedList,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        services: Vec<(StepId, ServiceState)>,
    },
    /// A rotation takes this over from the application before it.
    Carried(Box<Carried>),
    /// If the update fails, the host is to go back to this.
    Fallback(Box<Fallback>),
    /// An update that has a fallback found a service so, before its step.
    Found(FoundService),
    /// A rollback has brought back the files and the services.
    PutBack,
    /// The fleet has been told that the update has failed.
    MarkerLeft,
    /// The secrets have been compared, and these steps are to be taken again.
    Outdated {
        steps: Vec<StepId>,
    },
    /// The file holds these now; none if it has ceased to hold secrets.
    SecretsWritten {
        path: String,
        file: SecretFile,
    },
    Entered(PendingTeardown),
    Started {
        step: StepId,
        /// The first of a config's files names them all, so that they share one flush.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        may_change: Vec<Change>,
    },
    /// The command has passed its `test`, and is about to take the host down.
    RebootDeclared {
        step: StepId,
    },
    Finished {
        step: StepId,
        effect: Effect,
        seconds: f64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<Change>,
        #[serde(default, skip_serializing_if = "PackedList::is_empty")]
        paths: PackedList,
    },
    Failed {
        failure: Failure,
        seconds: f64,
    },
    /// A command has removed what this step wrote to a folder that a reboot empties.
    Removed {
        step: StepId,
    },
    /// The config has no restarts left to do, and has answered these inherited changes.
    Left {
        config: String,
        position: Option<usize>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        answered: Vec<Change>,
    },
    /// The effects of all steps that finished before this line are on disk.
    Flushed,
    /// All steps are done, and have left the managed paths so.
    Observed {
        snapshot: Box<Snapshot>,
    },
    /// After a repair, these paths and ids are the ones to compare with.
    Repaired {
        snapshot: Box<Snapshot>,
    },
    /// All the restarts that repairs owe, or are about to.
    RestartsOwed {
        restarts: Vec<(StepId, Change)>,
    },
    /// Time that went to something other than steps.
    Timed {
        phase: String,
        seconds: f64,
    },
    /// The local gates have taken so long to open.
    GatesOpened {
        seconds: f64,
    },
    /// How much of the time limit is used up, over all boots.
    Spent {
        seconds: f64,
    },
    /// The host is going down, and the application is to go on when it is back.
    Paused,
    #[serde(rename = "parked")]
    EnteredPool,
    LeftPool,
    EnteredService,
    #[serde(rename = "hook-completed")]
    HookAnswered,
    /// This one line also enters the signals and the hook of a run as owed.
    Decided {
        outcome: Outcome,
    },
    Signal(Box<StackSignal>),
    MarkedUnhealthy,
    BootService {
        enabled: bool,
    },
    /// The config has left the metadata, and is about to be torn down.
    Departed {
        config: String,
    },
    /// The whole host is about to be torn down.
    TeardownBegun,
    TornDown {
        config: String,
        key: String,
        written: Option<Value>,
    },
}

/// An application begins, with all that the earlier ones hand on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Begun {
    pub format: u32,
    pub host: Identity,
    /// How many records this host has had before this one.
    pub version: u64,
    pub heading: Heading,
    pub ledger: Ledger,
    pub upkeep: Upkeep,
}

/// What an application is, as opposed to how far it has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    /// Counts this host's applications from 1.
    pub number: u64,
    /// The boot in which it was last taken up.
    pub boot: String,
    /// RFC 3339, in UTC.
    pub began: String,
    pub request: Request,
    pub audience: Audience,
    /// It applies a change of metadata, and tells nobody.
    pub is_update: bool,
    /// It is an update that undoes the one before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
    /// Its outcome is signalled even to an addressee that has had one.
    pub is_forced: bool,
    /// Nothing has run on this host yet, so the image's seal still describes it.
    pub is_first: bool,
    /// The steps that it takes again for new versions of secrets. An update then takes no others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<StepId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Carried {
    pub finished: Vec<StepId>,
    /// Those of them whose files a later command has removed.
    pub removed: Vec<StepId>,
    pub archive_paths: PackedList,
    pub snapshot: Option<Snapshot>,
    pub snapshot_boot: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Audience {
    /// The one that the request names.
    pub addressee: Option<Recipient>,
    /// Those that earlier calls for the same work named before they were interrupted.
    pub earlier: Vec<Recipient>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CaughtUp {
    pub version: u64,
    pub heading: Heading,
    pub ledger: Ledger,
    /// `None` if there was no room for it.
    pub upkeep: Option<Upkeep>,
    /// Without the metadata itself, and only beside an outcome.
    pub fetched: Option<Fetched>,
    pub outcome: Option<Outcome>,
    pub attempts: u32,
    pub lapses: u32,
    pub spent: f64,
    pub has_marked_unhealthy: bool,
}

/// A resource's metadata, as it was read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    pub stack: Option<String>,
    pub resource: Option<String>,
    pub metadata: Value,
    /// Of the plan; of the whole metadata if no plan can be made of it.
    pub digest: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Success,
    Failure(Box<Failure>),
}

impl Outcome {
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Success => None,
            Self::Failure(failure) => Some(failure),
        }
    }
}

impl Audience {
    pub fn all(&self) -> impl Iterator<Item = &Recipient> {
        self.addressee.iter().chain(&self.earlier)
    }

    /// With another addressee, and without forgetting anyone who waits.
    pub fn joined_by(&self, addressee: Option<Recipient>) -> Self {
        let is_other = |old: &&Recipient| addressee.as_ref().is_none_or(|new| new.to != old.to);
        Self { earlier: self.all().filter(is_other).cloned().collect(), addressee }
    }
}

impl Fetched {
    /// Of the whole metadata, as reports and markers name it.
    pub fn metadata_digest(&self) -> String {
        crate::spec::json::digest(&self.metadata)
    }

    /// Has the passwords and keys of its Authentication block masked from now on.
    pub fn remember_secrets(&self) {
        Authentication::of(&self.metadata).secrets().for_each(crate::spec::mask::remember);
    }
}

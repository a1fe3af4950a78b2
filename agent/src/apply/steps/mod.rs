//! The seven sections. Each has `apply`, and, where the host can tell, `inspect`, which only reads.

pub mod command;
pub mod file;
pub mod group;
pub mod package;
mod secrets;
pub mod service;
pub mod source;
pub mod user;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Seek;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::secrets::SecretSupply;
use crate::apply::path_state;
use crate::cloud::download::{Download, Downloader};
use crate::cloud::vault::SecretVersions;
use crate::host::packed_list::PackedList;
use crate::host::path_text;
use crate::host::process::{self, Captured, Finished, Termination};
use crate::spec::config::{Change, Remote};
use crate::spec::plan::Action;

/// `changes` are those of the config so far, which may restart a service.
pub fn apply(
    action: Action,
    changes: &BTreeSet<Change>,
    context: &Context,
) -> anyhow::Result<Applied> {
    match action {
        Action::Packages(packages) => package::apply(packages, context),
        Action::Group(group) => group::apply(group, context),
        Action::User(user) => user::apply(user, context),
        Action::Source(source) => source::apply(source, context),
        Action::File(file) => file::apply(file, None, context),
        Action::Command(command) => {
            command::apply(command, &[], &context.secrets, context.exact, || ())
        }
        Action::Service(service) => service::apply(
            service,
            service.triggers.iter().any(|trigger| changes.contains(trigger)),
            context,
        ),
    }
}

/// `None` where the config alone cannot tell: paths are compared with a snapshot, and a command's
/// `test` is arbitrary code.
pub fn inspect(action: Action) -> Option<Inspection> {
    match action {
        Action::Packages(packages) => Some(package::inspect(packages)),
        Action::Group(group) => Some(group::inspect(group)),
        Action::User(user) => Some(user::inspect(user)),
        Action::Service(service) => Some(service::inspect(service)),
        Action::Source(_) | Action::File(_) | Action::Command(_) => None,
    }
}

/// Whether a step that has just been applied did its work. A new section must answer here too.
pub fn inspect_applied(action: Action, applied: &Applied) -> Inspection {
    if let Some(inspection) = &applied.inspection {
        return inspection.clone();
    }
    match action {
        Action::Packages(packages) => package::inspect(packages),
        Action::Group(group) => group::inspect(group),
        Action::User(user) => user::inspect(user),
        Action::Source(_) | Action::File(_) => {
            Inspection::Unknown("the step did not inspect what it wrote".into())
        }
        // A command promises nothing but its exit status.
        Action::Command(_) => Inspection::Satisfied,
        Action::Service(service) => service::inspect(service),
    }
}

/// What all the steps of a run share.
pub struct Context<'a> {
    pub downloader: &'a Downloader,
    pub secrets: SecretSupply<'a>,
    /// Whether an rpm that cannot be read is a failure.
    pub strict: bool,
    /// Whether a host that is not as a step says is a failure. The classic cfn-init only warns.
    pub exact: bool,
    /// Whether a file that is replaced is kept as `.bak`.
    pub backups: bool,
    pub before_write: Option<&'a BeforeWrite<'a>>,
}

impl<'a> Context<'a> {
    /// By the rules of `run`, from which a dry run and a repair start too.
    pub fn of_run(downloader: &'a Downloader, secrets: SecretSupply<'a>) -> Self {
        Self { downloader, secrets, strict: true, exact: true, backups: true, before_write: None }
    }
}

/// Hears of the paths that an archive is about to write. After an error it writes none.
pub type BeforeWrite<'a> =
    dyn Fn(&mut dyn Iterator<Item = PathBuf>) -> anyhow::Result<()> + Sync + 'a;

/// What a step did to the host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Changed,
    #[default]
    Unchanged,
    /// A command whose `test` failed.
    Skipped,
    /// A command that failed under `ignoreErrors`.
    Ignored,
    /// Done already when the image was built.
    Baked,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Unchanged => "unchanged",
            Self::Skipped => "skipped",
            Self::Ignored => "ignored",
            Self::Baked => "baked",
        }
    }
}

#[derive(Debug, Default)]
pub struct Applied {
    pub effect: Effect,
    /// What restart triggers see.
    pub changes: Vec<Change>,
    /// The paths that an archive brought or that a link led a file to, and the local archives and rpms that were read.
    pub paths: PackedList,
    /// The version that the server gave for each download.
    pub downloads: BTreeMap<String, Option<String>>,
    /// The hashes of those downloads whose content the snapshot will have no hash of.
    pub hashes: BTreeMap<String, String>,
    /// The hash of a large file, if its step has taken one.
    pub content: Option<path_state::Content>,
    /// The time of the last file, in seconds and nanoseconds, if the archive has no times of its own.
    pub unpacked: Option<(i64, i64)>,
    /// Those that a file holds now. `None` for a path that has nothing to do with secrets.
    pub secret_versions: Option<SecretVersions>,
    /// The section's inspection, if it has just read the host anyway. Otherwise the engine asks.
    pub inspection: Option<Inspection>,
}

impl Applied {
    pub fn unchanged() -> Self {
        Self::default()
    }

    /// For a step that has read the host and found nothing to do.
    pub fn satisfied() -> Self {
        Self { inspection: Some(Inspection::Satisfied), ..Self::default() }
    }

    /// Unchanged if there are no keys. `kind` is the section, or for packages the manager.
    pub fn changed(kind: &str, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let changes: Vec<Change> =
            keys.into_iter().map(|key| Change { kind: kind.to_owned(), key: key.into() }).collect();
        let effect = if changes.is_empty() { Effect::Unchanged } else { Effect::Changed };
        Self { effect, changes, ..Self::default() }
    }

    /// Adds it to `paths`, made absolute and as JSON can hold it.
    pub fn note_path(&mut self, path: &Path) -> std::io::Result<()> {
        self.paths.push(&path_text::encode(&std::path::absolute(path)?));
        Ok(())
    }

    pub fn note_download(&mut self, remote: &Remote, version: Option<String>) {
        self.downloads.insert(download_key(remote), version);
    }

    /// A server may give no version, or two for the same bytes. For a large download that must do all the same.
    pub fn note_hash(&mut self, remote: &Remote, download: &Download) -> std::io::Result<()> {
        const LARGEST_HASHED: u64 = 16 << 20;
        if download.size <= LARGEST_HASHED {
            let mut file = &download.file;
            file.rewind()?;
            self.hashes.insert(download_key(remote), path_state::sha256(&mut file)?);
            file.rewind()?;
        }
        Ok(())
    }

    /// By [`download_key`], the best name that there is for the content of each download.
    pub fn fingerprints(&self) -> impl Iterator<Item = (&String, Option<&String>)> {
        self.downloads.iter().map(|(key, version)| (key, self.hashes.get(key).or(version.as_ref())))
    }
}

/// Names a download in [`Applied::downloads`] without its URL, which may be a secret.
pub fn download_key(remote: &Remote) -> String {
    crate::spec::json::digest(&remote.location.text.as_str().into())
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Inspection {
    Satisfied,
    /// Says what is, and what should be.
    Differs(String),
    /// Says why it could not be told. Never shown as clean.
    Unknown(String),
}

impl Inspection {
    /// From the sentences that say what differs, or the error that kept them from being found.
    pub fn of(differences: anyhow::Result<Vec<String>>) -> Self {
        match differences {
            Ok(lines) if lines.is_empty() => Self::Satisfied,
            Ok(lines) => Self::Differs(lines.join("\n")),
            Err(error) => Self::Unknown(format!("{error:#}")),
        }
    }
}

/// The error of a step whose program failed. It displays as the classic tools' reason alone.
#[derive(Debug)]
pub struct ProgramFailure {
    pub reason: String,
    pub status: Termination,
    pub output: String,
}

impl ProgramFailure {
    pub fn error(reason: impl Into<String>, finished: Finished) -> anyhow::Error {
        Self { reason: reason.into(), status: finished.status, output: finished.tail }.into()
    }

    /// As [`ProgramFailure::error`], with the return code after the reason.
    pub fn with_code(reason: &str, finished: Finished) -> anyhow::Error {
        Self::error(format!("{reason} (return code {})", finished.status.code()), finished)
    }
}

impl From<Captured> for Finished {
    fn from(captured: Captured) -> Self {
        Self {
            status: captured.status,
            tail: process::last_lines(&(captured.stdout + &captured.stderr)),
        }
    }
}

impl fmt::Display for ProgramFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for ProgramFailure {}

//! Compares the host with what the last run left, and that with the stack. Changes nothing.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;

use crate::host::path_text;
use crate::host::{accounts, identity, paths};
use crate::lifecycle::journal::{Fetched, Outcome, State};
use crate::lifecycle::locate::Source;
use crate::lifecycle::request::Request;
use crate::lifecycle::rotation::{self, Comparison};
use crate::spec::config::Init;
use crate::spec::plan::{Action, Plan, PlannedConfig, StepId};

use crate::apply::overrides;
use crate::apply::path_state::{Content, PathState};
use crate::apply::snapshot::{self, Snapshot};
use crate::apply::steps::Inspection;
use crate::cloud::vault::Vault;
use crate::cloud::{Budget, Cloud};
use crate::spec::mask;

const STACK_BUDGET: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Failed,
    Drift,
    OutOfDate,
    Unknown,
    /// Drift that `--fix` has removed. This and the next are no findings.
    Repaired,
    Restarted,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Drift => "drift",
            Self::OutOfDate => "out-of-date",
            Self::Unknown => "unknown",
            Self::Repaired => "repaired",
            Self::Restarted => "restarted",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub kind: Kind,
    pub config: Option<String>,
    pub section: Option<String>,
    pub key: Option<String>,
    pub message: String,
    /// Only of a file that everyone could read, then and now.
    pub diff: Option<String>,
    /// Why `--fix` has left it as it is.
    pub obstacle: Option<String>,
}

impl Difference {
    pub fn general(kind: Kind, message: impl fmt::Display) -> Self {
        let message = mask::mask(&format!("{message:#}")).into_owned();
        Self { kind, config: None, section: None, key: None, message, diff: None, obstacle: None }
    }

    pub fn of(self, step: &StepId) -> Self {
        self.at(Some(&step.config), step.section.name(), &step.key)
    }

    pub fn is_of(&self, step: &StepId) -> bool {
        [&self.config, &self.section, &self.key].map(Option::as_deref)
            == [&*step.config, step.section.name(), &step.key].map(Some)
    }

    fn at(self, config: Option<&str>, section: &str, key: &str) -> Self {
        Self {
            config: config.map(Into::into),
            section: Some(section.into()),
            key: Some(key.into()),
            ..self
        }
    }
}

/// The first line of it.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.config, &self.section, &self.key].into_iter().flatten();
        let place = Vec::from_iter(parts.map(String::as_str)).join(" > ");
        let colon = if place.is_empty() { "" } else { ": " };
        write!(f, "{:<11} {place}{colon}{}", self.kind.name(), self.message)
    }
}

/// Empty if all is as it should be.
pub fn compare(cloud: &Cloud, state: &State, offline: bool) -> Vec<Difference> {
    let unknown = |why| Difference::general(Kind::Unknown, why);
    let Some(last) = &state.application else {
        return vec![unknown("`cfn-agent run` has not run on this host")];
    };
    let mut differences = Vec::new();
    if let Some(undone) = state.upkeep.undone_update() {
        let message = format!("an update was rolled back: {}", undone.failure.one_line());
        differences.push(Difference::general(Kind::Failed, message));
    }
    match &last.outcome {
        None => return vec![unknown("the last run has not finished")],
        Some(Outcome::Failure(failure)) => {
            let message = format!("the last {} failed: {}", last.kind(), failure.one_line());
            differences.push(Difference::general(Kind::Failed, message));
        }
        Some(Outcome::Success) if last.snapshot.is_none() => {
            differences.push(unknown(
                "what the last run left is not on record, as its disk was full or moved",
            ));
        }
        Some(Outcome::Success) => {}
    }
    if state.upkeep.is_torn_down {
        differences.push(Difference::general(Kind::Drift, "this host was torn down"));
    }
    let Some(fetched) = &last.fetched else { return differences };
    let init = Init::read(&fetched.metadata).unwrap_or_default();
    fetched.remember_secrets();
    let plan = Plan::new(&init, &last.request().sets).ok();
    // First, so that a diff is masked with what this reads.
    if let Some(plan) = plan.as_ref().filter(|_| !offline) {
        let vault = Vault::new(cloud, &last.request().aws, Budget::of(STACK_BUDGET));
        vault.read_ahead(plan.secrets());
        differences.extend(old_secrets(rotation::compare(
            plan,
            &state.upkeep.secret_files,
            &vault,
        )));
    }
    if let Some((plan, snapshot)) = plan.as_ref().zip(last.snapshot.as_ref()) {
        let mut drift =
            drift(plan, &snapshot.clone().unpacked(), last.snapshot_boot != identity::boot_id());
        // A rotation that failed may have written its files, and has not looked at them since.
        let rewritten = last.heading.outdated.iter().filter(|_| last.failure().is_some());
        drift.retain(|it| !rewritten.clone().any(|id| it.key.as_ref() == Some(&id.key)));
        differences.extend(drift);
    }
    if !offline && !last.request().reads_standard_input() {
        match current(cloud, last.request(), fetched, state.host.instance.is_some()) {
            Ok(current) if last.is_about(&current) || !state.is_new(&current) => {}
            Ok(current) => {
                differences.extend(changed_configs(plan.as_ref(), &current, &last.request().sets));
            }
            Err(why) => {
                let message =
                    format!("could not compare with the stack (--offline leaves it out): {why}");
                differences.push(Difference::general(Kind::Unknown, message));
            }
        }
    }
    differences
}

fn old_secrets(comparison: Comparison) -> Vec<Difference> {
    let at = |id: &StepId, kind, message: String| Difference::general(kind, message).of(id);
    let old = comparison.old.iter().map(|(id, address)| {
        at(id, Kind::OutOfDate, format!("was written from an old version of {address}"))
    });
    let unreadable = comparison.unreadable.iter().filter_map(|failure| {
        let message = format!("{} (--offline leaves secrets out)", failure.reason);
        Some(at(failure.step.as_ref()?, Kind::Unknown, message))
    });
    old.chain(unreadable).collect()
}

fn drift(plan: &Plan, snapshot: &Snapshot, has_rebooted: bool) -> Vec<Difference> {
    let mut differences = Vec::new();
    let writers = Writers::of(plan);
    let moved = snapshot.origins.moved_ids();
    for (path, left) in &snapshot.paths {
        // A path belongs to an account, and not to the id that this once had.
        let with_new_ids = left.as_ref().and_then(|left| moved.applied_to(left));
        let expected = with_new_ids.as_ref().or(left.as_ref());
        let difference = match path_now(path, expected, has_rebooted) {
            Ok(now) => compare_path(path.as_ref(), expected, now.as_ref()),
            Err(error) => Some(Difference::general(Kind::Unknown, error)),
        };
        differences.extend(difference.map(|difference| {
            let step = writers.last_of(path.as_ref());
            difference.at(
                step.map(|id| id.config.as_str()),
                step.map_or("sources", |id| id.section.name()),
                &path_text::decode(path).to_string_lossy(),
            )
        }));
    }
    for step in plan.steps().filter(|step| step.id.occurrence == 0) {
        let difference = match overrides::inspect(step, &snapshot.overridden) {
            None | Some(Inspection::Satisfied) => continue,
            Some(Inspection::Differs(how)) => Difference::general(Kind::Drift, how),
            Some(Inspection::Unknown(why)) => Difference::general(Kind::Unknown, why),
        };
        differences.push(difference.of(&step.id));
    }
    for (id, cause) in &snapshot.owed {
        let message = format!("has not been restarted since the repair of {}", cause.key);
        differences.push(Difference::general(Kind::Drift, message).of(id));
    }
    differences
}

/// What is at a path of the snapshot. One that a reboot has taken counts as being still there.
pub(super) fn path_now(
    path: &str,
    expected: Option<&PathState>,
    has_rebooted: bool,
) -> io::Result<Option<PathState>> {
    let is_volatile = has_rebooted && paths::is_emptied_at_boot(path);
    let now = PathState::again(path.as_ref(), expected)?;
    Ok(now.or_else(|| expected.filter(|_| is_volatile).cloned()))
}

/// By path, the last step that writes a file there or unpacks an archive there, with its position.
#[derive(Default)]
struct Writers<'a> {
    files: HashMap<&'a Path, (usize, &'a StepId)>,
    archives: HashMap<&'a Path, (usize, &'a StepId)>,
}

impl<'a> Writers<'a> {
    fn of(plan: &'a Plan) -> Self {
        let mut writers = Self::default();
        for (position, step) in plan.steps().enumerate() {
            let (index, path) = match step.action {
                Action::File(file) => (&mut writers.files, &file.path),
                Action::Source(source) => (&mut writers.archives, &source.directory),
                _ => continue,
            };
            index.insert(Path::new(path), (position, &step.id));
        }
        writers
    }

    fn last_of(&self, path: &Path) -> Option<&'a StepId> {
        let archives = path.ancestors().filter_map(|folder| self.archives.get(folder));
        let last = archives.chain(self.files.get(path)).max_by_key(|(position, _)| *position);
        let leads_there = |link: &Path| link.canonicalize().is_ok_and(|real| real == path);
        let through_link = || Some(self.files.iter().find(|(link, _)| leads_there(link))?.1);
        last.or_else(through_link).map(|(_, step)| *step)
    }
}

fn compare_path(
    path: &Path,
    expected: Option<&PathState>,
    now: Option<&PathState>,
) -> Option<Difference> {
    let (expected, now) = match (expected, now) {
        (None, None) => return None,
        (None, Some(_)) => {
            return Some(Difference::general(Kind::Drift, "exists, though the run removed it"));
        }
        (Some(_), None) => return Some(Difference::general(Kind::Drift, "is missing")),
        (Some(expected), Some(now)) => (expected, now),
    };
    let texts = (now.content != expected.content)
        .then(|| expected.text.as_deref().zip(snapshot::public_text(path)))
        .flatten();
    let diff = texts.map(|(was, is)| {
        let diff = diffy::DiffOptions::new()
            .set_original_filename("applied")
            .set_modified_filename("now")
            .create_patch(was, &is)
            .to_string();
        mask::mask(&diff).into_owned()
    });
    let owner = |entry: &PathState| {
        format!("{}:{}", accounts::user_name(entry.uid), accounts::group_name(entry.gid))
    };
    let is_link = |entry: &PathState| matches!(entry.content, Content::Link(_));
    let parts = [
        match (&now.content, &expected.content) {
            (now, expected) if now == expected => None,
            (Content::Sha256(_), Content::Sha256(_)) => Some("the content has changed".to_owned()),
            (Content::Stamp(..), Content::Stamp(..)) => {
                Some("the size or time has changed".to_owned())
            }
            (now, expected) => {
                Some(format!("is {}, should be {}", describe(now), describe(expected)))
            }
        },
        (now.mode != expected.mode && is_link(now) == is_link(expected))
            .then(|| format!("the mode is {:04o}, should be {:04o}", now.mode, expected.mode)),
        ((now.uid, now.gid) != (expected.uid, expected.gid))
            .then(|| format!("the owner is {}, should be {}", owner(now), owner(expected))),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty())
        .then(|| Difference { diff, ..Difference::general(Kind::Drift, parts.join("; ")) })
}

fn describe(content: &Content) -> String {
    match content {
        Content::Sha256(_) | Content::Stamp(..) => "a file".to_owned(),
        Content::Link(target) => format!("a link to {}", path_text::decode(target).display()),
        Content::Folder => "a folder".to_owned(),
        Content::Special => "a special file".to_owned(),
    }
}

fn current(
    cloud: &Cloud,
    request: &Request,
    known: &Fetched,
    on_ec2: bool,
) -> Result<Fetched, String> {
    let (request, budget) =
        (Request { no_signal: true, ..request.clone() }, Budget::of(STACK_BUDGET));
    let source = Source::locate(cloud, &request, Some(known), on_ec2, budget)
        .map_err(|why| why.to_string())?;
    source.read(budget).fetched.map_err(|failure| failure.reason)
}

/// Names the configs only: their content may hold secrets.
fn changed_configs(applied: Option<&Plan>, current: &Fetched, sets: &[String]) -> Vec<Difference> {
    let init = Init::read(&current.metadata).unwrap_or_default();
    let plan = Plan::new(&init, sets).ok();
    let [old, new] =
        [applied, plan.as_ref()].map(|plan| plan.map_or(&[][..], |plan| &plan.configs));
    let find = |configs: &[PlannedConfig], name: &str| {
        let config =
            configs.iter().map(|planned| planned.config).find(|config| config.name == name)?;
        Some((config.digest.clone(), config.teardown_as_written()))
    };
    let names: indexmap::IndexSet<&str> =
        new.iter().chain(old).map(|planned| planned.config.name.as_str()).collect();
    let differences = names.into_iter().filter_map(|name| {
        let message = match (find(old, name), find(new, name)) {
            (old, new) if old == new => return None,
            (None, _) => "is new in the metadata",
            (_, None) => "has left the metadata",
            _ => "has changed in the metadata",
        };
        Some(Difference {
            config: Some(name.to_owned()),
            ..Difference::general(Kind::OutOfDate, message)
        })
    });
    let differences: Vec<Difference> = differences.collect();
    if differences.is_empty() {
        vec![Difference::general(Kind::OutOfDate, "the metadata has changed")]
    } else {
        differences
    }
}

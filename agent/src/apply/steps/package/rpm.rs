//! Installs rpm files, from paths and URLs.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use log::{debug, info, warn};

use super::listed;
use super::manager::{Call, program};
use super::receipts::Receipts;
use super::rpm_database::{self, Build};
use super::survey::Survey;
use crate::apply::steps::{Applied, Context, ProgramFailure, download_key};
use crate::cloud::Budget;
use crate::cloud::download::Download;
use crate::host::process::{Finished, Process, last_lines};
use crate::host::{atomic, paths};
use crate::spec::config::{Origin, Package, Remote};
use crate::spec::json;

/// Old templates carry dead URLs, which must not use up the time that the stack waits.
const DEAD_URL_BUDGET: Duration = Duration::from_secs(10);
const FAILURE: &str = "Could not successfully install rpm packages";
/// For each package, a receipt names the build that a config installed last.
const RECEIPTS: &str = "rpm";

struct RpmFile<'a> {
    label: &'a str,
    origin: &'a Origin,
    /// What `rpm` is given.
    location: OsString,
    /// A download has no name, and lasts only while it is open.
    _download: Option<File>,
}

fn origins(packages: &[Package]) -> impl Iterator<Item = (&str, &Origin)> {
    packages.iter().flat_map(|p| p.files.iter().map(|origin| (p.name.as_str(), origin)))
}

/// Says what the file held when it was installed, so that inspecting needs neither it nor the network.
fn contents_record(origin: &Origin) -> PathBuf {
    Path::new(paths::RPM_CONTENTS_FOLDER).join(match origin {
        Origin::Remote(remote) => download_key(remote),
        Origin::Local(path) => json::digest(&path.to_string_lossy().into()),
    })
}

pub(super) fn survey(packages: &[Package]) -> Result<Survey> {
    let (installed, receipts) = (rpm_database::installed()?, Receipts::load(RECEIPTS));
    let mut survey = Survey::default();
    for (_, origin) in origins(packages) {
        let builds = Build::parse_all(&match origin {
            Origin::Local(path) if path.exists() => {
                rpm_database::describe_file(path.as_os_str())?.stdout
            }
            _ => std::fs::read_to_string(contents_record(origin)).unwrap_or_default(),
        });
        if builds.is_empty() {
            survey.cannot_tell(&origin.to_string());
        }
        compare(&builds, &installed, &receipts, &mut survey);
    }
    Ok(survey)
}

fn compare(builds: &[Build], installed: &[Build], receipts: &Receipts, survey: &mut Survey) {
    for build in builds.iter().filter(|build| !is_met(build, installed, receipts)) {
        let others = installed.iter().filter(|other| other.name == build.name);
        survey.lacks(&build.to_string(), &others.map(Build::to_string).collect::<Vec<_>>());
    }
}

/// A package may update itself after a config has installed it. But a config that goes back to an
/// older file asks for something that the host does not have.
fn is_met(build: &Build, installed: &[Build], receipts: &Receipts) -> bool {
    installed.contains(build)
        || (receipts.get(&build.name_and_arch()) == Some(&[build.to_string()])
            && installed.iter().any(|other| other.is_update_of(build)))
}

pub(super) fn install(packages: &[Package], context: &Context) -> Result<Applied> {
    let mut installed = rpm_database::installed()?;
    let mut receipts = Receipts::load(RECEIPTS);
    let mut read = Applied::default();
    let (mut wanted, mut needed) = (Vec::new(), Vec::new());
    for (label, origin) in origins(packages) {
        let Some(file) = obtain(label, origin, context, &mut read)? else { continue };
        let builds = contents(&file, context.strict)?;
        if !builds.iter().all(|build| is_met(build, &installed, &receipts)) {
            needed.push(file);
        }
        wanted.extend(builds);
    }
    let mut labels: Vec<&str> = needed.iter().map(|file| file.label).collect();
    labels.dedup();
    if needed.is_empty() {
        info!("All RPMs were already installed");
    } else {
        upgrade(&needed)?;
        info!("rpm installed {}", listed(&labels));
        installed = rpm_database::installed()?;
    }
    for build in wanted.iter().filter(|build| installed.contains(build)) {
        receipts.note(&build.name_and_arch(), vec![build.to_string()]);
    }
    let mut survey = Survey::default();
    compare(&wanted, &installed, &receipts, &mut survey);
    Ok(Applied {
        paths: read.paths,
        downloads: read.downloads,
        inspection: Some(survey.into()),
        ..Applied::changed("rpm", labels)
    })
}

/// `None` for a download that failed and may be passed over.
fn obtain<'a>(
    label: &'a str,
    origin: &'a Origin,
    context: &Context,
    read: &mut Applied,
) -> Result<Option<RpmFile<'a>>> {
    let (location, download) = match origin {
        Origin::Local(path) => {
            if path.is_file() {
                read.note_path(path)?;
            }
            (path.into(), None)
        }
        Origin::Remote(remote) => match download(remote, context) {
            Ok(download) => {
                read.note_download(remote, download.version);
                let location =
                    format!("/proc/{}/fd/{}", std::process::id(), download.file.as_raw_fd());
                (location.into(), Some(download.file))
            }
            Err(error) if is_required(remote, context) => {
                return Err(error);
            }
            Err(error) => {
                read.note_download(remote, None);
                warn!("The rpm {label} is skipped, which --strict would not allow: {error:#}");
                return Ok(None);
            }
        },
    };
    Ok(Some(RpmFile { label, origin, location, _download: download }))
}

fn is_required(remote: &Remote, context: &Context) -> bool {
    context.strict || remote.location.sha256.is_some()
}

fn download(remote: &Remote, context: &Context) -> Result<Download> {
    let fetch =
        |budget| context.downloader.fetch_within(remote, paths::SCRATCH_FOLDER.as_ref(), budget);
    if is_required(remote, context) {
        return fetch(Budget::FULL);
    }
    let answers = || context.downloader.unchanged(remote, "", Budget::ONCE).is_ok();
    // A server that does answer gets the usual time: the file may only be large, or the line bad.
    fetch(Budget::of(DEAD_URL_BUDGET))
        .or_else(|error| if answers() { fetch(Budget::FULL) } else { Err(error) })
}

/// Empty for a file that cannot be read and may be passed over.
fn contents(file: &RpmFile, strict: bool) -> Result<Vec<Build>> {
    let RpmFile { label, origin, .. } = file;
    let answer = rpm_database::describe_file(&file.location)?;
    let builds = Build::parse_all(&answer.stdout);
    if !answer.status.success() || builds.is_empty() {
        let why =
            format!("could not read {origin}: {}", file.named_in(&last_lines(&answer.stderr)));
        if strict {
            return Err(ProgramFailure::with_code(
                FAILURE,
                Finished { status: answer.status, tail: why },
            ));
        }
        warn!("The rpm {label} is skipped, which --strict would not allow: {why}");
        return Ok(Vec::new());
    }
    if let Err(error) = atomic::write(&contents_record(origin), answer.stdout.as_bytes(), 0o644) {
        debug!("{error:#}");
    }
    Ok(builds)
}

fn upgrade(files: &[RpmFile]) -> Result<()> {
    let rpm = program(&["rpm"])?;
    let names: Vec<String> = files.iter().map(|file| file.origin.to_string()).collect();
    let mut finished = Call::when_unlocked(&[rpm_database::LOCK_HELD], || {
        Process::new(&rpm)
            .args(["-U", "--quiet", "--nosignature", "--replacepkgs", "--"])
            .args(files.iter().map(|file| &file.location))
            .titled(format!("rpm -U {}", names.join(" ")))
    })?
    .finished;
    if finished.status.success() {
        return Ok(());
    }
    // Backwards, so that descriptor 1 is not found within descriptor 10.
    finished.tail = files.iter().rev().fold(finished.tail, |tail, file| file.named_in(&tail));
    Err(ProgramFailure::with_code(FAILURE, finished))
}

impl RpmFile<'_> {
    /// rpm's output, with the file called what the config calls it.
    fn named_in(&self, output: &str) -> String {
        output.replace(&*self.location.to_string_lossy(), &self.origin.to_string())
    }
}

//! Applies config sets on an image builder, and seals what was done.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::seal::{self, Seal, SealedConfig};
use super::sealer::Sealer;
use super::undo;
use crate::apply::engine::{self, Halt};
use crate::apply::failure::Failure;
use crate::apply::kept;
use crate::apply::path_state::PathState;
use crate::apply::steps::{Context, SecretSupply};
use crate::cloud::download::{Downloader, SignAs};
use crate::cloud::{Budget, Cloud};
use crate::host::{flush, paths, saved_metadata, screen};
use crate::spec::config::AUTHENTICATION_KEY;
use crate::spec::plan::{Plan, PlannedConfig, Section, StepId};

/// What a run, cfn-init or cfn-hup on the builder would otherwise hand down to every instance.
const INSTANCE_STATE: [&str; 7] = [
    paths::JOURNAL,
    paths::JOURNAL_COPY,
    paths::JOURNAL_RESERVE,
    paths::JOURNAL_NOTES,
    paths::JOURNAL_NOTES_COPY,
    paths::INIT_FOLDER,
    paths::HUP_FOLDER,
];

/// Returns the names of all the configs that the image's seal now holds.
pub fn bake(cloud: &Cloud, plan: &Plan, metadata: &Value) -> Result<Vec<String>, Box<Failure>> {
    engine::refuse_if_invalid(plan, true)?;
    if let Some(step) = plan.steps().find(|step| step.action.reboots()) {
        let reason = "a command that declares a reboot cannot be baked; move it to a set for the boot, or reboot the builder between two bakes";
        return Err(Failure { step: Some(step.id.clone()), ..Failure::new(reason) }.into());
    }
    if let Some(step) = first_with_secrets(plan) {
        let reason = "a config with `secrets` cannot be baked, since whoever can launch the image could read them; move it to a set for the boot";
        return Err(Failure { step: Some(step), ..Failure::new(reason) }.into());
    }
    let is_out_of_order = |(position, planned): &(usize, &PlannedConfig)| {
        planned.needs.iter().flatten().any(|need| need > position)
    };
    if let Some((_, early)) = plan.configs.iter().enumerate().find(is_out_of_order) {
        let reason = format!(
            "{} > dependsOn: a bake keeps the listed order, so list what it needs before it",
            early.config.name
        );
        return Err(Failure::new(reason).into());
    }
    let _lock = crate::host::lock::Lock::wait().map_err(Failure::new)?;
    let downloader =
        Downloader::new(cloud, &plan.init.authentication, SignAs::Builder, Budget::FULL);
    let context = Context {
        downloader: &downloader,
        secrets: SecretSupply::default(),
        strict: true,
        exact: true,
        backups: false,
        before_write: None,
    };
    let earlier = Seal::read().unwrap_or_default();
    // Until this bake has succeeded, nothing in the image is to be trusted.
    seal::spend();
    let earlier = build_on(earlier, plan, &context).map_err(Failure::new)?;
    // Commands may read the metadata, but a bake that is killed must not leave its passwords behind.
    let mut metadata = metadata.clone();
    metadata.as_object_mut().map(|keys| keys.shift_remove(AUTHENTICATION_KEY));
    saved_metadata::leave_for_scripts(&metadata).map_err(Failure::new)?;

    let sealer = Sealer::new(plan, earlier);
    let before_write = |paths: &mut dyn Iterator<Item = PathBuf>| {
        paths.for_each(|path| sealer.before_write(&path));
        Ok(())
    };
    let applied =
        engine::apply(plan, &Context { before_write: Some(&before_write), ..context }, &sealer);
    let cleaned = remove_instance_state();
    let applied = applied
        .and_then(|()| flush::local_disks().map_err(|it| Halt::Failed(Failure::new(it).into())));
    let mut seal = sealer.finish(applied.is_err());
    if let Err(Halt::Failed(failure)) = applied {
        let _ = seal.write();
        return Err(failure);
    }
    cleaned.and_then(|()| seal.write()).map_err(Failure::new)?;
    Ok(seal.configs.into_iter().map(|config| config.name).collect())
}

fn first_with_secrets(plan: &Plan) -> Option<StepId> {
    let in_teardown = |planned: &PlannedConfig| {
        let command = planned.config.teardown.iter().find(|it| !it.secrets.is_empty())?;
        let (config, key) = (planned.config.name.clone(), command.name.clone());
        Some(StepId { config, section: Section::Teardown, key, occurrence: 0 })
    };
    let step = plan.steps().find(|step| !step.action.secrets().is_empty());
    step.map(|step| step.id.clone()).or_else(|| plan.configs.iter().find_map(in_teardown))
}

/// A second bake adds to the first, or replaces it from the config or the sets that it repeats.
fn build_on(mut seal: Seal, plan: &Plan, context: &Context) -> Result<Seal> {
    let names: HashSet<&String> = plan.configs.iter().map(|planned| &planned.config.name).collect();
    let repeats = |sealed: &SealedConfig| sealed.sets == plan.sets || names.contains(&sealed.name);
    let count = seal.configs.iter().position(repeats).unwrap_or(seal.configs.len());
    for line in undo::after(count, &seal, plan, context)?.explanation {
        screen::out(&line);
    }
    seal.configs.truncate(count);
    let is_intact = !seal.is_spent
        && seal.configs.last().is_some_and(|last| !last.is_unexamined)
        && seal.paths_after(count).iter().all(|(path, it)| PathState::is_still(path.as_ref(), *it));
    if is_intact {
        return Ok(seal);
    }
    let _ = fs::remove_dir_all(paths::ORIGINALS_FOLDER);
    Ok(Seal::default())
}

fn remove_instance_state() -> Result<()> {
    kept::discard_all_but(None);
    for path in INSTANCE_STATE {
        match fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("could not remove {path}"))?,
        }
    }
    Ok(())
}

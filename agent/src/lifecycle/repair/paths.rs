//! Repairs the managed paths. Content comes from the metadata, and all else from the snapshot.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::folders;
use super::mender::Mender;
use crate::apply::path_state::{Content, PathState};
use crate::apply::snapshot::{self, Snapshot, real_place};
use crate::apply::steps::file::restore::{self, Left};
use crate::host::{atomic, path_text};
use crate::lifecycle::check;
use crate::lifecycle::journal::{Record, SecretFile};
use crate::spec::config::{self, Change, File};
use crate::spec::plan::{Action, Section, Step};

/// A path that is not as the run left it.
struct Drifted<'a> {
    /// As the snapshot has it.
    name: &'a str,
    path: &'a Path,
    left: &'a PathState,
    now: Option<&'a PathState>,
}

impl<'a> Mender<'a> {
    pub fn mend_paths(&mut self) -> bool {
        let writers = self.file_steps();
        let (mut has_changed, mut for_archives) = (false, BTreeMap::new());
        // A folder comes before what is in it.
        for name in Vec::from_iter(self.snapshot.paths.keys().cloned()) {
            let left = self.snapshot.paths.get(&name).cloned().flatten();
            let Ok(now) = check::path_now(&name, left.as_ref(), self.has_rebooted) else {
                continue;
            };
            let Some(left) = left else {
                let why = "a command of the run removed it, so a repair would need a command";
                self.work.path_failed(&name, &anyhow!(why));
                continue;
            };
            if now.as_ref().is_some_and(|now| now.is_like(&left)) {
                continue;
            }
            let (path, step) = (&path_text::decode(&name), writers.get(&name).copied());
            if let Err(error) = self.mend_way_to(path) {
                self.work.path_failed(&name, &error);
                continue;
            }
            let drifted = Drifted { name: &name, path, left: &left, now: now.as_ref() };
            match self.mend_path(&drifted, step) {
                Ok(()) => has_changed = true,
                Err(error) => {
                    self.work.path_failed(&name, &error);
                    if left.is_file() && self.archives_over(path, step).next().is_some() {
                        for_archives.insert(path.clone(), (name, left, step));
                    }
                }
            }
        }
        self.mend_from_archives(for_archives) || has_changed
    }

    /// By path, the last entry of `files` that writes there, if need be through a link.
    fn file_steps(&self) -> HashMap<String, &'a Step<'a>> {
        let mut steps = HashMap::new();
        for step in self.plan.steps() {
            let Action::File(file) = step.action else { continue };
            steps.insert(file.path.clone(), step);
            if let Some(Some(PathState { content: Content::Link(target), .. })) =
                self.snapshot.paths.get(&file.path)
                && !matches!(file.content, config::Content::Link(_))
            {
                let folder = atomic::folder_of(file.path.as_ref());
                let real = real_place(&folder.join(path_text::decode(target)));
                steps.entry(path_text::encode(&real)).or_insert(step);
            }
        }
        steps
    }

    fn mend_path(&mut self, drifted: &Drifted, step: Option<&Step>) -> Result<()> {
        let Drifted { path, left, now, .. } = *drifted;
        let file = step.and_then(|step| match step.action {
            Action::File(file) => Some(file),
            _ => None,
        });
        match (&left.content, step.zip(file)) {
            (content, _) if now.is_some_and(|now| now.content == *content) => {
                restore::rights(path, left)
            }
            (Content::Link(target), _) => {
                let archive = self.archives_over(path, step).next();
                let changes = step.or(archive).map(|it| it.action.possible_changes());
                let context = self.context;
                self.changing(&changes.unwrap_or_default(), &mut |announce| {
                    announce();
                    restore::link(path, target, left, file, context)
                })
            }
            (Content::Folder, None) => {
                ensure!(
                    now.is_none(),
                    "something else is in the folder's place; remove that first"
                );
                folders::make(path, left)
            }
            (Content::Folder, Some(_)) => {
                bail!("a later step of the run put a folder here, so a repair would need a command")
            }
            (Content::Special, _) => bail!("a pipe or a device is not repaired"),
            (_, Some((step, file))) => self.mend_file(drifted, step, file),
            (_, None) => {
                bail!("the metadata does not give this file, so a repair would need a command")
            }
        }
    }

    fn mend_file(&mut self, drifted: &Drifted, step: &Step, file: &File) -> Result<()> {
        let Drifted { name, path, left, .. } = *drifted;
        // A certificate must not change without its key.
        let is_sibling = |id: &&_| self.rotated.contains(&step.id) && **id != step.id;
        ensure!(
            !self.rotated.iter().filter(is_sibling).any(|id| id.config == step.id.config),
            "its secret has a new version, which `cfn-agent watch --once` writes into all files of the config together"
        );
        let is_intact = self.snapshot.origins.intact.contains(name)
            || !self.precedes_command(step)
                && self.archives_over(path, Some(step)).next().is_none();
        let (origins, context) = (self.snapshot.origins.clone(), self.context);
        let wanted = Left { path, state: left, is_intact, origins: &origins };
        self.changing(&step.action.possible_changes(), &mut |announce| {
            restore::content(file, &wanted, context, announce)
        })?;

        if let Some(versions) = context.secrets.versions(&file.path, &file.secrets)? {
            let written = SecretFile { secrets: file.secrets.clone(), versions };
            self.journal.record(Record::SecretsWritten { path: file.path.clone(), file: written });
        }
        // Its time is new, or the order of its keys.
        let now = PathState::again(path, Some(left))?.filter(PathState::is_file);
        if let Some(PathState { content, .. }) = now.filter(|now| now.content != left.content) {
            let text = left.text.as_ref().and_then(|_| snapshot::public_text(path));
            let paths = [(name.to_owned(), Some(PathState { content, text, ..*left }))].into();
            self.amend(Snapshot { paths, ..Snapshot::default() });
        }
        Ok(())
    }

    /// For work that changes one path in one step, or fails and changes nothing.
    fn changing(
        &mut self,
        changes: &[Change],
        work: &mut dyn FnMut(&mut dyn FnMut()) -> Result<()>,
    ) -> Result<()> {
        let before = self.snapshot.owed.clone();
        let result = work(&mut || self.owe_for(changes));
        if result.is_err() {
            self.set_owed(before);
        }
        result
    }

    /// Whether a command may have run after the step.
    pub fn precedes_command(&self, step: &Step) -> bool {
        let may_overlap = self.plan.steps().any(|it| it.may_run_early);
        let mut later = self.plan.steps().skip_while(|it| !may_overlap && it.id != step.id);
        later.any(|it| it.id.section == Section::Commands)
    }
}

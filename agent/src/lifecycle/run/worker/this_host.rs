//! The real host, as a worker sees it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::recorder::Workplace;
use crate::apply::engine::{OnHost, StepRunner};
use crate::apply::image::services::ServiceState;
use crate::apply::image::skip::{self, Skipped};
use crate::apply::kept::{Kept, Stake};
use crate::apply::origins::Witness;
use crate::apply::snapshot::Snapshot;
use crate::apply::steps::{
    self, Applied, BeforeWrite, Context, Effect, Inspection, SecretSupply, file, service,
};
use crate::cloud::download::Downloader;
use crate::host::packed_list::PackedList;
use crate::host::systemd::Unit;
use crate::host::{flush, process_tree, systemd};
use crate::lifecycle::journal::TeardownCommand;
use crate::lifecycle::teardown;
use crate::spec::config::{File, Service};
use crate::spec::plan::{Action, Plan, Step};

pub struct ThisHost<'a> {
    context: Context<'a>,
    /// Set for an update that may be rolled back, and for its rollback.
    kept: Option<&'a Kept>,
    witness: Witness,
}

impl<'a> ThisHost<'a> {
    /// Hands `work` the host.
    pub fn with<T>(
        downloader: &'a Downloader,
        secrets: SecretSupply<'a>,
        kept: Option<&'a Kept>,
        work: impl FnOnce(&ThisHost) -> T,
    ) -> T {
        let before_write = |paths: &mut dyn Iterator<Item = PathBuf>| match kept {
            Some(kept) => kept.keep(paths.map(|path| (path, Stake::Entry))),
            None => Ok(()),
        };
        let before_write = Some(&before_write as &BeforeWrite);
        let context = Context { before_write, ..Context::of_run(downloader, secrets) };
        work(&ThisHost { context, kept, witness: Witness::default() })
    }
}

impl Workplace for ThisHost<'_> {
    fn baked(&self, plan: &Plan) -> Result<Skipped> {
        skip::decide(plan, &self.context).inspect(|it| self.witness.note_versions(&it.downloads))
    }

    fn runner<'s>(&'s self, pending: &[&'s Step]) -> Box<dyn StepRunner + 's> {
        Box::new(OnHost::new(&self.context, pending))
    }

    fn witness(&self, action: Action, applied: &Applied) {
        self.witness.step_ends(action, applied);
    }

    fn tear_down(&self, command: TeardownCommand) -> Result<Effect> {
        teardown::on_this_host(command, &self.context.secrets)
    }

    fn has(&self, path: &str) -> bool {
        std::fs::symlink_metadata(crate::host::path_text::decode(path)).is_ok()
    }

    fn flush(&self) -> Result<()> {
        flush::local_disks()
    }

    fn observe(&self, steps: &[&Step], archive_paths: &PackedList) -> Snapshot {
        let snapshot = Snapshot::take(steps, archive_paths, |path| self.witness.hashed(path));
        Snapshot { origins: self.witness.origins(steps, &snapshot), ..snapshot }
    }

    fn keep(&self, files: &[&File]) -> Result<()> {
        let stakes: Vec<_> = files.iter().flat_map(|it| file::stakes(it, &self.context)).collect();
        self.kept.map_or(Ok(()), |kept| kept.keep(stakes))
    }

    fn put_back(&self) -> Result<()> {
        let Some(kept) = self.kept else { return Ok(()) };
        let put_back = kept.put_back();
        // It would go on with the update's version of a unit.
        if kept.has_any_below("systemd") && systemd::is_usable() {
            systemd::run_job(&["daemon-reload"])?;
        }
        put_back
    }

    fn has_moved_since(&self, service: &Service, uptime: Duration) -> bool {
        systemd::is_usable() && Unit::show(&service.name).is_ok_and(|it| it.has_moved_since(uptime))
    }

    fn look_at(&self, service: &Service) -> ServiceState {
        ServiceState::of(service)
    }

    fn restore_service(&self, entry: &Service) -> Result<Effect> {
        // A unit that kept dying of the update may have used up the starts that systemd allows it.
        if entry.running.is_some() && systemd::is_usable() {
            let _ = systemd::change(&["reset-failed", "--", &entry.name]);
        }
        let applied = service::apply(entry, entry.running == Some(true), &self.context)?;
        match steps::inspect_applied(Action::Service(entry), &applied) {
            Inspection::Satisfied => Ok(applied.effect),
            Inspection::Differs(fault) | Inspection::Unknown(fault) => bail!(fault),
        }
    }

    fn abandon(&self) {
        process_tree::end_all_and_exit(1);
    }
}

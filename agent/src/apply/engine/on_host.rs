//! Takes steps on this very host, sees that each has worked, and downloads ahead for them.

use std::collections::BTreeSet;
use std::sync::Once;

use anyhow::{Result, ensure};

use super::prefetch::PrefetchPolicy;
use super::roles::StepRunner;
use crate::apply::image::seal;
use crate::apply::steps::file::WrittenAhead;
use crate::apply::steps::{self, Applied, Context, Inspection};
use crate::spec::config::Change;
use crate::spec::plan::{Action, Step};

pub struct OnHost<'a> {
    context: &'a Context<'a>,
    prefetch: PrefetchPolicy<'a>,
    ahead: WrittenAhead<'a>,
    spend_seal: Once,
}

impl<'a> OnHost<'a> {
    pub fn new(context: &'a Context, pending: &[&'a Step]) -> Self {
        let prefetch = PrefetchPolicy::start(pending.iter().copied(), context.downloader);
        // Otherwise no new file is flushed by itself.
        let ahead = WrittenAhead::new(if context.exact { pending } else { &[] });
        Self { context, prefetch, ahead, spend_seal: Once::new() }
    }

    /// A program's exit status does not show that the host is as the step says.
    fn verify(&self, action: Action, applied: &Applied) -> Result<()> {
        let fault = match steps::inspect_applied(action, applied) {
            Inspection::Satisfied => return Ok(()),
            Inspection::Differs(how) => format!("After the step, {how}"),
            Inspection::Unknown(why) => format!("The step could not be verified: {why}"),
        };
        let fault = fault.replace('\n', "; ");
        ensure!(!self.context.exact, fault);
        log::warn!("{fault}");
        Ok(())
    }
}

impl StepRunner for OnHost<'_> {
    fn prepare(&self, action: Action) -> Result<()> {
        self.context.secrets.values(action.secrets()).map(drop)
    }

    fn run(
        &self,
        action: Action,
        changes: &BTreeSet<Change>,
        past_test: &dyn Fn(),
    ) -> Result<Applied> {
        if !matches!(action, Action::Service(_)) {
            self.spend_seal.call_once(seal::spend);
        }
        let applied = match action {
            Action::Command(command) => steps::command::apply(
                command,
                &[],
                &self.context.secrets,
                self.context.exact,
                past_test,
            ),
            Action::File(file) => steps::file::apply(file, self.ahead.take(file)?, self.context),
            action => steps::apply(action, changes, self.context),
        }?;
        self.verify(action, &applied)?;
        self.prefetch.note(action, applied.effect);
        Ok(applied)
    }
}

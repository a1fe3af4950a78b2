use std::collections::HashMap;

use proptest::prelude::*;

use super::record::FORMAT;
use super::*;
use crate::apply::steps::Effect;
use crate::cloud::aws::signal::Status;
use crate::spec::config::Change;
use crate::spec::plan::{Section, StepId};

macro_rules! fixture {
    ($name:literal) => {
        include_str!(concat!("../../../../tests/fixtures/", $name))
    };
}

#[derive(Default, Clone)]
struct Memory(HashMap<&'static str, Vec<u8>>);

impl Disk for Memory {
    fn read(&self, store: Store) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(store.path()).cloned())
    }

    fn replace(&mut self, store: Store, text: &[u8]) -> Result<()> {
        self.extend(store, 0, text)
    }

    fn extend(&mut self, store: Store, kept: usize, text: &[u8]) -> Result<()> {
        self.0.entry(store.path()).or_default().splice(kept.., text.iter().copied());
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn remove(&mut self, store: Store) {
        self.0.remove(store.path());
    }

    fn clear_reserve(&mut self) {}

    fn read_reserve(&self, slot: usize) -> Option<Vec<u8>> {
        self.0.get(Store::Reserve.path()).filter(|_| slot == 0).cloned()
    }

    fn write_reserve(&mut self, _: usize, line: &[u8]) -> Result<()> {
        self.replace(Store::Reserve, line)
    }

    fn add_note(&mut self, line: &[u8]) -> Result<()> {
        self.replace(Store::Notes, line)
    }
}

fn load(store: Store, bytes: &[u8]) -> Result<Journal<Memory>, Unreadable> {
    let disk = Memory(HashMap::from([(store.path(), bytes.to_vec())]));
    Journal::load(disk, |recorded| recorded.cloned().unwrap_or_default())
}

fn state_of(text: &str) -> State {
    load(Store::Main, text.as_bytes()).unwrap().into_state()
}

fn id(section: Section, key: &str) -> StepId {
    StepId { config: "app".into(), section, key: key.into(), occurrence: 0 }
}

fn change(kind: &str, key: &str) -> Change {
    Change { kind: kind.into(), key: key.into() }
}

fn done(step: &StepId, effect: Effect) -> [Record; 2] {
    let (changes, paths) = Default::default();
    let finished = Record::Finished { step: step.clone(), effect, seconds: 0.5, changes, paths };
    [Record::Started { step: step.clone(), may_change: Vec::new() }, finished]
}

fn resumed(boot: &str) -> Record {
    Record::Resumed { boot: boot.into(), request: Box::default(), as_run: false }
}

fn replayed(records: &[Record]) -> Replayed {
    let mut journal = Replayed::default();
    let heading = Heading { boot: "first".into(), ..Heading::default() };
    journal.push(Record::Begun(State::default().begun(heading).into()));
    for record in records {
        journal.push(record.clone());
    }
    journal
}

fn is_finished(records: &[Record], step: &StepId) -> bool {
    let state = load(Store::Main, &replayed(records).text).unwrap().into_state();
    matches!(state.application.unwrap().steps.get(step).unwrap().progress, Progress::Finished(_))
}

#[test]
fn a_power_loss_undoes_only_changes_that_were_not_flushed() {
    let [flushed, unchanged, lost] = ["/a", "/b", "/c"].map(|key| id(Section::Files, key));
    let records = [
        &done(&flushed, Effect::Changed)[..],
        &[Record::Flushed],
        &done(&unchanged, Effect::Unchanged),
        &done(&lost, Effect::Changed),
    ]
    .concat();
    let after = |boot| {
        [&flushed, &unchanged, &lost]
            .map(|step| is_finished(&[&records[..], &[resumed(boot)]].concat(), step))
    };
    assert_eq!(after("first"), [true, true, true]);
    assert_eq!(after("second"), [true, true, false]);
}

#[test]
fn a_command_that_declared_a_reboot_is_finished_by_it() {
    let step = id(Section::Commands, "reboot");
    let started = Record::RebootDeclared { step: step.clone() };
    assert!(!is_finished(&[started.clone(), resumed("first")], &step));
    assert!(is_finished(&[started, resumed("second"), resumed("third")], &step));
}

#[test]
fn a_failed_file_owes_its_own_restart_and_not_those_of_the_files_after_it() {
    let [same, bad, later] = ["/a", "/b", "/c"].map(|key| id(Section::Files, key));
    let may_change = [&same, &bad, &later].map(|step| change("files", &step.key)).into();
    let mut records = vec![Record::Started { step: same.clone(), may_change }];
    records.push(done(&same, Effect::Unchanged)[1].clone());
    let owed =
        |records: &[Record]| Vec::from_iter(replayed(records).state.upkeep.restarts.owed_by("app"));
    assert_eq!(owed(&records), [change("files", "/b"), change("files", "/c")]);
    let failure = crate::apply::failure::Failure { step: Some(bad), ..Default::default() };
    records.push(Record::Failed { failure, seconds: 0.0 });
    assert_eq!(owed(&records), [change("files", "/b")]);
}

#[test]
fn damage_and_newer_formats_are_errors() {
    let error = |text: &[u8]| load(Store::Main, text).err().unwrap();
    let after_head = |rest: &[u8]| error(&[&replayed(&[]).text[..], rest].concat());
    assert!(
        after_head(b"{\"event\": \"fl\n{\"event\": \"flushed\"}\n")
            .to_string()
            .contains("line 2 is damaged")
    );
    assert!(after_head(b"{\0}\n{}\n").to_string().contains("line 2 is damaged"));
    assert!(
        error(format!("{{\"format\": {}}}\n", FORMAT + 1).as_bytes())
            .to_string()
            .contains("newer cfn-agent")
    );
    assert!(error(b"").to_string().contains("line 1"));
    assert!(!after_head(b"rubbish\n").may_have_signalled);
    assert!(
        after_head(b"rubbish\n{\"event\":\"decided\",\"outcome\":\"success\"}\n")
            .may_have_signalled
    );
}

#[test]
fn another_hosts_journal_counts_as_none_even_if_it_is_damaged() {
    let text = [&replayed(&[]).text[..], b"rubbish\n"].concat();
    let disk = Memory(HashMap::from([(Store::Main.path(), text)]));
    let clone = Identity { instance: None, machine: "another".into() };
    assert!(Journal::load(disk, |_| clone).unwrap().state().application.is_none());
}

#[test]
fn an_earlier_format_says_the_same_once_it_has_been_written_in_todays() {
    for text in [
        fixture!("format-1/finished.jsonl"),
        fixture!("format-1/interrupted.jsonl"),
        fixture!("format-1/failed-update.jsonl"),
        fixture!("format-1/parked.jsonl"),
        fixture!("format-2/journal.jsonl"),
        fixture!("format-2/archive.jsonl"),
        fixture!("format-2/update/journal.jsonl"),
    ] {
        let mut journal = load(Store::Main, text.as_bytes()).unwrap().for_writing();
        journal.sync();
        let written = String::from_utf8(journal.disk.read(Store::Main).unwrap().unwrap()).unwrap();
        assert!(written.contains(&format!("\"format\":{FORMAT}")));
        assert_eq!(format!("{:?}", state_of(&written)), format!("{:?}", state_of(text)));
    }
}

#[test]
fn a_failed_update_of_format_1_keeps_its_signal_its_restart_and_its_teardown() {
    let state = state_of(fixture!("format-1/failed-update.jsonl"));
    let [signal] = &state.ledger.signals[..] else { panic!("{:?}", state.ledger) };
    assert_eq!((signal.status, signal.receipt), (Status::Success, Receipt::Undelivered));
    assert!(state.upkeep.is_configured);
    assert!(state.upkeep.restarts.owed_by("app").contains(&change("files", "/etc/shop/app.json")));
    assert_eq!(teardown_commands(&state.upkeep.teardowns).len(), 1);
    assert_eq!(state_of(fixture!("format-1/parked.jsonl")).phase(), Some(Phase::InWarmPool));
}

/// This fails if a type's form on disk has changed, which needs a new format and a migration.
#[test]
fn every_line_of_formats_2_and_3_is_written_again_as_it_was_read() {
    let journals = [fixture!("format-2/journal.jsonl"), fixture!("format-3/journal.jsonl")];
    for line in journals.into_iter().flat_map(str::lines) {
        let record: Record = serde_json::from_str(line).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), line);
    }
    let reserved =
        load(Store::Reserve, fixture!("format-2/reserve").as_bytes()).unwrap().into_state();
    assert_eq!(
        reserved.ledger.signals,
        state_of(fixture!("format-2/journal.jsonl")).ledger.signals
    );
    let note: Note =
        serde_json::from_str(fixture!("format-2/notes.jsonl").trim().lines().next().unwrap())
            .unwrap();
    assert_eq!(note.signal.status, Status::Failure);
}

proptest! {
    #![proptest_config(crate::spec::json::tests::seeded())]

    #[test]
    fn a_journal_cut_anywhere_is_read_and_continued(cut in any::<prop::sample::Index>(), zeros in 0..2usize) {
        let steps = ["1", "2", "3"].map(|key| id(Section::Commands, key));
        let head = replayed(&[]).text.len();
        let whole = replayed(&steps.each_ref().map(|step| done(step, Effect::Changed)).concat()).text;
        let kept = &whole[..head + cut.index(whole.len() - head)];
        let lost = [&vec![0; 512 - kept.len() % 512][..], b"}\n{}\n"].concat().repeat(zeros);
        let mut journal = load(Store::Main, &[kept, &lost].concat()).unwrap().for_writing();
        let started = |state: &State| state.application.as_ref().unwrap().steps.iter().count();
        let lines = kept.iter().filter(|byte| **byte == b'\n').count();
        prop_assert_eq!(started(journal.state()), lines / 2);

        journal.record_durably(Record::EnteredPool);
        let again = load(Store::Main, &journal.disk.read(Store::Main).unwrap().unwrap()).unwrap().into_state();
        prop_assert_eq!((again.ledger.place, started(&again)), (Place::WarmPool, lines / 2));
    }
}

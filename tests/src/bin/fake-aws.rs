//! Serves the tests' fake AWS on loopback, steered by the files in a folder: see `tests/README.md`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use cfn_agent_tests::fake::{self, FakeAws};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (folder, port) = match arguments.as_slice() {
        [folder] if !folder.starts_with('-') => (folder, fake::FIRST_PORT),
        [folder, port] => (folder, port.parse().with_context(|| format!("{port} is not a port"))?),
        _ => bail!("usage: fake-aws FOLDER [FIRST_PORT]"),
    };
    let aws = FakeAws::start(Path::new(folder), port)?;
    for (name, value) in aws.environment() {
        writeln!(io::stdout(), "{name}={value}")?;
    }
    loop {
        std::thread::park();
    }
}

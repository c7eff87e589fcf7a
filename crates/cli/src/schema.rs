//! `bursar schema`: a file's JSON Schema, generated from the types that read it.

use schemars::schema_for;

use crate::terminal::say;

/// Prints the JSON Schema of the configuration or the policy, for an editor to check them by
#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(value_enum, default_value_t = File::Config)]
    file: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    Config,
    Policy,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let schema = match args.file {
        File::Config => schema_for!(crate::config::Config),
        File::Policy => schema_for!(bursar_gate::PolicyConfig),
    };
    say!("{:#}", schema.as_value());
    Ok(())
}

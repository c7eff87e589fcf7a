//! `bursar audit`: the evidence, its check, and the story of one purchase.

mod export;
mod inputs;
mod progress;
mod story;
mod verify;

use std::path::Path;

/// Exports the evidence, checks an export, or tells the story of one purchase
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Export(export::Args),
    Verify(verify::Args),
    Story(story::Args),
}

pub(crate) async fn run(file: &Path, args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Export(args) => export::run(file, args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Story(args) => story::run(file, args).await,
    }
}

//! `bursar audit`: the evidence, its check, and the story of one purchase.

mod export;
mod sample;
mod story;
mod verify;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use bursar_receipt::ReceiptKey;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::config::Loaded;
use crate::failure::mistake;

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
    #[command(hide = true)]
    Sample(sample::Args),
}

pub(crate) async fn run(file: &Path, args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Export(args) => export::run(file, args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Story(args) => story::run(file, args).await,
        Command::Sample(args) => sample::run(file, args).await,
    }
}

/// It reads ahead, since a folder opens like a file.
fn open_export(file: &Path) -> anyhow::Result<BufReader<File>> {
    let opened = File::open(file).map(|file| BufReader::with_capacity(1 << 20, file));
    let readable = opened.and_then(|mut export| export.fill_buf().map(drop).map(|()| export));
    readable.map_err(|error| mistake(format!("cannot read {}: {error}", file.display())))
}

fn receipt_key(loaded: &Loaded) -> anyhow::Result<ReceiptKey> {
    let missing = || mistake("the authority keeps the evidence, and this configuration has no `authority:` section");
    let authority = loaded.checked()?.authority.as_ref().ok_or_else(missing)?;
    loaded.resolve(|_, problems| problems.within("authority", |problems| authority.key(problems)))
}

/// It is drawn on standard error, and only where that is a terminal.
fn progress_bar(what: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos}/{human_len}, {eta} left");
    let bar = ProgressBar::new(total).with_style(style.expect("the template is well formed"));
    bar.with_message(what).with_finish(ProgressFinish::AndClear)
}

//! Step 1: finds the change that is under way, or else makes the key for a new one.

use std::io::{self, IsTerminal};

use anyhow::{Context, ensure};
use bursar_authority::key_change::{self as ledger, KeyChangeStep};
use bursar_signer::Settings;

use super::args::Args;
use super::key_files::KeyFiles;
use super::setup::Setup;
use crate::failure::mistake;
use crate::terminal::say;

/// The key of the change that `signer.key` does not name.
pub(super) enum OtherKey {
    /// The new one, which has yet to take the old one's place.
    Next(Settings, Box<KeyFiles>),
    Previous(Settings),
}

impl OtherKey {
    pub async fn find_or_make(setup: &Setup, args: &Args) -> anyhow::Result<Self> {
        let Setup { config, signer, ledger, .. } = setup;
        let files = KeyFiles::of(&config.key).filter(|_| config.previous_key.is_none());
        let waiting = files.as_ref().filter(|files| files.next_config.is_on_disk());
        let waiting = waiting.map(|files| load_next(setup, files)).transpose()?;
        let is_begun = match &waiting {
            Some(next) => ledger::state(ledger, signer.payer(), next.payer()).await?.is_some(),
            None => false,
        };
        // Whatever has leaked may have held every key that there is, so money goes only to one that is made now.
        let needs_fresh_key = args.now && !args.resume;

        // A waiting key comes before an unfinished change, since the key in use may be the one that has leaked.
        let previous = signer.previous_payer().zip(config.previous());
        if let Some((old, key)) = previous.filter(|_| !needs_fresh_key && waiting.is_none()) {
            let is_unfinished = ledger::state(ledger, old, signer.payer()).await? != Some(KeyChangeStep::Finished);
            if is_unfinished || args.resume {
                let remedy =
                    "If these files are out of date, use the newest. Otherwise make a new key with --now alone";
                refuse_if_replaced(setup, signer, remedy).await?;
                say!("1. Going on with the change from {old} to {}. No other key is made.", signer.payer());
                return Ok(Self::Previous(setup.signer_with(key)?));
            }
        }
        let files = files.ok_or_else(|| why_no_key_can_be_made(setup, args))?;
        files.check_swappable()?;
        // Whatever is wrong with the configuration shows before a key is made.
        setup.tokens_of(signer.payer()).await?;

        if let Some(next) = waiting.as_ref().filter(|_| !needs_fresh_key) {
            refuse_if_replaced(setup, next, &format!("Move {} elsewhere", files.next.display())).await?;
        }
        let is_agreed = is_begun && !needs_fresh_key;
        let next = match waiting {
            Some(next) if is_agreed => next,
            Some(next) if !needs_fresh_key => {
                let (place, time) = (files.next.display(), files.next_written_at()?);
                say!("{place} was written at {time:.0}. Its wallet, {}, is to be the new one.", next.payer());
                confirm(setup, &files, args)?;
                next
            }
            waiting => make(setup, &files, waiting, args)?,
        };
        say!("1. The key of the new wallet {} is in {}.", next.payer(), files.next.display());
        if !is_agreed {
            say!("   Back it up: nothing else can spend the money that goes to it.");
            let if_declined =
                format!("no money was moved. Run the command again with {} to use this key", args.resume_flags());
            ask("Move the money now?", &if_declined, args)?;
            // The operator has had the file in hand, and may have moved it or written over it.
            let on_disk = load_next(setup, &files).context("no money was moved")?.payer();
            ensure!(
                on_disk == next.payer(),
                "no money was moved, since {} now holds another key",
                files.next.display()
            );
        }
        Ok(Self::Next(next, Box::new(files)))
    }

    pub fn old_and_new<'a>(&'a self, setup: &'a Setup) -> [&'a Settings; 2] {
        match self {
            Self::Next(next, _) => [&setup.signer, next],
            Self::Previous(previous) => [previous, &setup.signer],
        }
    }

    /// Step 3.
    pub fn put_in_use(&self, setup: &Setup) -> anyhow::Result<()> {
        match self {
            Self::Next(_, files) => {
                files.swap(setup.signer.previous_payer())?;
                let (key, previous) = (files.key.display(), files.previous.display());
                say!("3. {key} now holds the new key, and {previous} the old. A running signer loads both by itself.");
            }
            Self::Previous(_) => say!("3. The configuration names the new key."),
        }
        Ok(())
    }
}

/// `waiting` is a key in `KEY.next` that is not to be used.
fn make(setup: &Setup, files: &KeyFiles, waiting: Option<Settings>, args: &Args) -> anyhow::Result<Settings> {
    let place = files.next.display();
    ensure!(!args.resume, mistake("there is no change of key to resume"));
    if bursar_signer::would_weaken(&setup.config.key) {
        let risk = format!(
            "this command writes keystores with scrypt at N = 8,192, so a password is quicker to guess from the new \
             one than from {}",
            files.key.display()
        );
        ensure!(
            args.light_kdf || args.now,
            mistake(format!(
                "{risk}. Nothing was changed. Put a keystore with the same password at {place}, as `geth account new` \
                 makes one, or add --light-kdf if the password is long and random"
            ))
        );
        say!("Warning: {risk}. If a person chose the password, encrypt the key afterwards under another.");
    }
    if waiting.is_some() {
        say!("{place} may have leaked too, so it is set aside and its wallet is emptied. To use it, add --resume.");
    }
    say!("This makes a new payment key.");
    confirm(setup, files, args)?;
    if let Some(unused) = waiting {
        files.set_aside(&files.next, unused.payer())?;
    }
    files.make_next()?;
    load_next(setup, files)
}

fn load_next(setup: &Setup, files: &KeyFiles) -> anyhow::Result<Settings> {
    let next = setup.signer_with(files.next_config.clone())?;
    ensure!(next.payer() != setup.signer.payer(), "{} holds the key that is in use; remove it", files.next.display());
    Ok(next)
}

/// Fails if money would move to a key that has been replaced, perhaps because it had leaked.
async fn refuse_if_replaced(setup: &Setup, new: &Settings, remedy: &str) -> anyhow::Result<()> {
    let payer = new.payer();
    ensure!(
        !ledger::is_retired(&setup.ledger, payer).await?,
        mistake(format!(
            "nothing was changed: the key of {payer} has been replaced, so no money moves to it. {remedy}"
        ))
    );
    Ok(())
}

fn why_no_key_can_be_made(Setup { config, signer, .. }: &Setup, args: &Args) -> anyhow::Error {
    let remedy = if config.key.file().is_some() {
        "To replace it, first remove `signer.previousKey`".into()
    } else {
        format!(
            "It is in a device or a variable, where this command cannot put a key. Make the new key there. Then, in a \
             copy of the configuration, name it as `key` and the old one as `previousKey`, and run \
             `bursar wallet replace-key {} -c COPY`",
            if args.now { "--now --resume" } else { "--prepare" }
        )
    };
    let other = signer.previous_payer().map(|old| format!(". To move the money of {old} to it instead, add --resume"));
    mistake(format!(
        "nothing was changed, and {} is still in use. {remedy}{}",
        signer.payer(),
        other.unwrap_or_default()
    ))
}

fn confirm(Setup { signer, .. }: &Setup, files: &KeyFiles, args: &Args) -> anyhow::Result<()> {
    let tokens = Vec::from_iter(signer.assets().map(ToString::to_string)).join(", ");
    say!("All the {tokens} of {} moves to the new key's wallet.", signer.payer());
    say!("The new key goes into {}, and the old one is kept as {}.", files.key.display(), files.previous.display());
    ask("Go ahead?", "nothing was changed", args)
}

/// Fails with `if_declined` unless the answer is yes.
fn ask(question: &str, if_declined: &str, args: &Args) -> anyhow::Result<()> {
    if args.yes {
        return Ok(());
    }
    ensure!(io::stdin().is_terminal(), mistake(format!("{if_declined}: add --yes to go ahead")));
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "{if_declined}");
    Ok(())
}

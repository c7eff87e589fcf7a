//! `bursar wallet replace-key`: makes a new payment key, and empties the old wallet into it.
//!
//! It keeps no state of its own. The key's files, the ledger and the chain show how far an earlier run got, and every
//! step does only what is left to do.

mod args;
mod handover;
mod key_files;
mod other_key;
mod setup;
mod token;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, ensure};
use bursar_authority::key_change::{self as ledger, KeyChangeStep};
use bursar_signer::Settings;

pub(crate) use self::args::Args;
use self::handover::{Handover, all_succeeded};
use self::other_key::OtherKey;
use self::setup::Setup;
use self::token::Share;
use crate::submit::GasPayers;
use crate::terminal::say;

pub(crate) async fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    let setup = Setup::read(file, args).await?;
    let lock = File::open(file)?;
    ensure!(!matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock)), "this command is running already");

    let other = OtherKey::find_or_make(&setup, args).await?;
    let [old, new] = other.old_and_new(&setup);
    let older = setup.older_keys([old.payer(), new.payer()])?;
    let facilitator = setup.facilitator.as_ref().map(|(settings, location)| (settings, location));
    // Ether is not moved, so after a few changes it may be in any of these.
    let gas_payers = GasPayers { facilitator, wallets: [old].into_iter().chain(&older).chain([new]).collect() };

    let mut outcomes = vec![replace(&setup, &other, &gas_payers, args).await];
    if args.now || (outcomes[0].is_ok() && !args.prepare) {
        for key in &older {
            let emptied = empty_older(&setup, [key, new], &gas_payers, args).await;
            outcomes.push(emptied.with_context(|| format!("the older wallet {}", key.payer())));
        }
    }
    // Whoever fears for the key in use must not take the end of an earlier change for its replacement.
    if matches!(other, OtherKey::Previous(_)) {
        say!("This run made no key. If that of {} may have leaked, use --now without --resume.", new.payer());
    }
    all_succeeded(outcomes).context(format!(
        "the change is not finished, and no key is lost. Run the command again with {} once you have mended this",
        args.resume_flags()
    ))
}

/// Steps 2 to 4.
async fn replace(setup: &Setup, other: &OtherKey, gas_payers: &GasPayers<'_>, args: &Args) -> anyhow::Result<()> {
    let keys = other.old_and_new(setup);
    let [old, new] = keys.map(Settings::payer);
    let state = ledger::state(&setup.ledger, old, new).await?;
    let (is_retired, is_finished) = (state >= Some(KeyChangeStep::Retired), state == Some(KeyChangeStep::Finished));
    let handover = Handover::begin(setup, keys, gas_payers).await?;

    if args.now {
        say!("2. Stopping purchases from the old wallet, and moving all that it has.");
        handover.retire().await?;
        let swept = handover.sweep(Share::All).await;
        // The old key goes out of use even if a network is down.
        other.put_in_use(setup)?;
        if !is_finished {
            handover.carry_allowances().await;
        }
        swept?;
    } else {
        if !is_retired {
            say!("2. Giving the new wallet half of the money, so that either key can pay.");
            handover.sweep(Share::Half).await?;
        }
        if !is_finished {
            handover.carry_allowances().await;
        }
        if args.prepare {
            say!("Give the new key to every signer as `key`, with the old one as `previousKey`.");
            say!("Then run this command again without --prepare, to empty the old wallet.");
            return Ok(());
        }
        other.put_in_use(setup)?;
        if !is_retired {
            handover.wait_for_signers().await?;
            handover.retire().await?;
        }
    }

    say!("4. Emptying the old wallet.");
    handover.finish(args.now).await?;

    say!("Done. {new} has replaced {old}. Send top-ups to the new wallet.");
    say!("Keep the old key: a refund may still reach its wallet, and --resume moves that. Any ether stays there.");
    if !ledger::has_paid(&setup.ledger, new).await? {
        say!(
            "No purchase from the new wallet has been seen yet. Check that each signer has logged \"reloaded the \
             configuration\", or restart it: one that still has the old key can buy nothing."
        );
    }
    Ok(())
}

/// Does the same for a wallet that was out of use before this change, unless nothing is left to do for it.
async fn empty_older(
    setup: &Setup,
    keys: [&Settings; 2],
    gas_payers: &GasPayers<'_>,
    args: &Args,
) -> anyhow::Result<()> {
    let payer = keys[0].payer();
    let is_open = ledger::is_open(&setup.ledger, payer).await?;
    if !is_open && !setup.has_money(payer).await? {
        return Ok(());
    }
    say!("Emptying the older wallet {payer} too.");
    let handover = Handover::begin(setup, keys, gas_payers).await?;
    handover.retire().await?;
    if args.now {
        handover.sweep(Share::All).await?;
    }
    if is_open {
        handover.carry_allowances().await;
    }
    handover.finish(args.now).await
}

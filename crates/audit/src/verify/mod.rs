//! Checks an export with nothing but public keys, and the chain if there is one to ask.

mod facts;
mod finding;
mod matching;
mod reading;
mod records;
mod sequence;
mod transfers;

use std::io::{self, BufRead};

use bursar_chain::{ChainError, Chains};
use bursar_money::Network;
use bursar_receipt::ReceiptKeys;
use serde::Serialize;

use self::finding::Findings;
pub use self::finding::{Fault, Finding};
use self::matching::Matcher;
use self::reading::Reading;
use self::records::Testimony;
use crate::Manifest;
use crate::lines::Lines;

/// What a check found. The export holds if `faults` is zero.
#[derive(Debug)]
pub struct Audit {
    /// What its header signs, unless that is the fault.
    pub manifest: Option<Manifest>,
    /// How much was checked.
    pub tally: Tally,
    /// How many things are wrong.
    pub faults: u64,
    /// The first hundred of them to be found, by line.
    pub findings: Vec<Finding>,
}

/// How much was checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// Records of the chain.
    pub records: u64,
    /// Signed checkpoints among them.
    pub checkpoints: u64,
    /// Signed receipts.
    pub receipts: u64,
    /// Payments that the records say were settled.
    pub settlements: u64,
    /// Transfers on chain that match a receipt.
    pub transfers: u64,
    /// Transactions that a person has explained.
    pub explanations: u64,
    /// Payments that a person booked after a restore. They have no receipt.
    pub recovered: u64,
    /// Payments that count at their maximum, because their nonces were spent and no transfer could be tied to them.
    pub untraced: u64,
}

/// How far a stage has got.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// `records`, `blocks` or `matching`.
    pub stage: &'static str,
    /// Steps taken.
    pub done: u64,
    /// Steps in all.
    pub total: u64,
}

/// Why a check could not be finished. It says nothing of the export.
#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    /// The export, or a temporary file, could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The chain could not be read.
    #[error(transparent)]
    Chain(#[from] ChainError),
    /// Chains were given, but not this one.
    #[error("the export has a wallet on {0}, and no RPC provider for that network was given")]
    NoChain(Network),
}

/// Checks the chain of records, every signature, digest and nonce, and with `chains` every transfer.
pub async fn verify(
    export: impl BufRead,
    keys: &ReceiptKeys,
    chains: Option<&Chains>,
    mut progress: impl FnMut(Progress),
) -> Result<Audit, AuditError> {
    let (mut lines, mut findings) = (Lines::new(export), Findings::default());
    let Some(manifest) = reading::header(&mut lines, keys, &mut findings)? else {
        return Ok(Audit::of(None, Tally::default(), findings));
    };
    let mut networks = manifest.wallets.iter().map(|it| it.wallet.network);
    if let Some(network) = chains.and_then(|chains| networks.find(|network| chains.get(*network).is_none())) {
        return Err(AuditError::NoChain(network));
    }

    let on_record = |done| progress(Progress { stage: "records", done, total: manifest.records() });
    let mut testimony = Reading::new(&manifest, keys, &mut findings)?.run(lines, on_record)?;
    if let Some(chains) = chains {
        transfers::gather(&manifest, chains, &mut testimony, &mut progress).await?;
    }

    let Testimony { facts, mut tally, alerts, explained, .. } = testimony;
    for (line, fault) in alerts.iter().filter(|(it, _)| !explained.contains(*it)).map(|(_, alert)| alert) {
        findings.add(*line, fault.clone());
    }
    tally.explanations = explained.len() as u64;
    let (has_chain, batches) = (chains.is_some(), facts.into_batches());
    let total = batches.len() as u64;
    let mut matcher =
        Matcher { has_chain, alerts: &alerts, explained: &explained, tally: &mut tally, findings: &mut findings };
    for (done, batch) in (1..).zip(batches) {
        batch?.chunk_by(|one, next| one.key == next.key).for_each(|facts| matcher.judge(facts));
        progress(Progress { stage: "matching", done, total });
    }
    Ok(Audit::of(Some(manifest), tally, findings))
}

impl Audit {
    fn of(manifest: Option<Manifest>, tally: Tally, Findings { mut kept, count }: Findings) -> Self {
        kept.sort_by_key(|finding| finding.line.unwrap_or(u64::MAX));
        Self { manifest, tally, faults: count, findings: kept }
    }
}

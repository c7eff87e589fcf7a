//! Plays the company's agents, gateway, approver and treasurer against one ledger.

use std::path::Path;

use alloy_primitives::B256;
use bursar_audit::Wallet;
use bursar_authority::control::{self, ControlError, Person};
use bursar_authority::seeding::{ReceivedReport, SeedCall, SeedDecision, Seeder};
use bursar_gate::Policy;
use bursar_host::{Entropy, Host};
use bursar_money::{Asset, Assets};
use bursar_receipt::{Code, Outcome, ReceiptId, ReceiptKey, Report};
use bursar_store::Store;
use jiff::{SignedDuration, Timestamp};

use crate::chain::WalletHistory;
use crate::company::{PAYER, TREASURY, costly_call, random_below, random_call};

pub struct Generator {
    /// How many calls have been decided.
    pub decided: u64,
    store: Store,
    seeder: Seeder,
    asset: Asset,
    entropy: Entropy,
    history: WalletHistory,
    /// The wallet's opening balance, and the size of each deposit.
    top_up_units: u128,
    /// Calls that a person has approved, and that their agents will repeat.
    approved: Vec<SeedCall>,
}

impl Generator {
    /// Records the policy and the wallet's opening balance at the second `start`.
    pub async fn begin(
        store: &Store,
        key: ReceiptKey,
        policy_text: &str,
        start: u64,
        top_up_units: u128,
    ) -> Result<Self, ControlError> {
        let policy = Policy::parse(Path::new("policy.yaml"), policy_text, &Assets::built_in());
        let policy = policy.map_err(|faults| ControlError::Invalid(faults.join("; ")))?;
        let (asset, entropy) = (policy.assets()[0].clone(), Entropy::seeded(1));
        let wallet = Wallet { network: asset.network, asset: asset.address, payer: PAYER };
        let mut history = WalletHistory::new(wallet, top_up_units, entropy.clone());

        let host = Host { entropy: entropy.clone(), ..Host::system() };
        let seeder =
            Seeder::begin(store.clone(), key, (policy, policy_text.to_owned()), host, timestamp(start)).await?;
        seeder.advance(Vec::new(), history.take_blocks(start)).await?;
        Ok(Self {
            decided: 0,
            store: store.clone(),
            seeder,
            asset,
            entropy,
            history,
            top_up_units,
            approved: Vec::new(),
        })
    }

    /// Makes `count` calls in the `length` seconds from `start`, and follows each to its end.
    pub async fn make_calls(&mut self, count: u64, start: u64, length: u64) -> Result<(), ControlError> {
        let mut calls = Vec::new();
        for index in 0..count {
            // The last few seconds are left for the last call to settle in.
            let millis = 1000 + (index * 1000 + random_below(&self.entropy, 1000)) * (length - 5) / count;
            let time = timestamp(start) + SignedDuration::from_millis(millis.cast_signed());
            calls.push(match self.approved.pop() {
                Some(call) => SeedCall { time, trace: self.entropy.bytes(), ..call },
                None => random_call(&self.asset, time, &self.entropy),
            });
        }
        let (decisions, end) = (self.decide(&calls).await?, start + length);

        let mut reports = Vec::new();
        for (call, decision) in calls.into_iter().zip(decisions) {
            match decision {
                SeedDecision::Reserved { receipt_id, nonce } => reports.push(self.pay(&call, receipt_id, nonce)),
                SeedDecision::ApprovalOpened(id) => self.review(&id, call, end).await?,
                SeedDecision::NothingReserved => {}
            }
        }
        if self.history.balance_units < self.top_up_units / 3 {
            self.history.deposit(end, self.top_up_units);
        }
        Ok(self.seeder.advance(reports, self.history.take_blocks(end)).await?)
    }

    /// Makes calls at `time` until there are `total`, and leaves them open: some held, and some waiting for a person.
    pub async fn make_open_calls(&mut self, total: u64, time: u64) -> Result<(), ControlError> {
        let call =
            |at| if at % 3 == 0 { costly_call } else { random_call }(&self.asset, timestamp(time), &self.entropy);
        let calls: Vec<_> = (self.decided..total).map(call).collect();
        self.decide(&calls).await.map(drop)
    }

    /// Moves money out of the wallet with no receipt. With a `note`, a person explains it.
    pub async fn withdraw(&mut self, time: u64, note: Option<&str>) -> Result<(), ControlError> {
        let transaction = self.history.pay(time, TREASURY, self.top_up_units / 20, None);
        self.seeder.advance(Vec::new(), self.history.take_blocks(time)).await?;
        if let Some(note) = note {
            control::explain(&self.store, transaction, &finance(), note, timestamp(time)).await?;
        }
        Ok(())
    }

    async fn decide(&mut self, calls: &[SeedCall]) -> Result<Vec<SeedDecision>, ControlError> {
        self.decided += calls.len() as u64;
        self.seeder.decide(calls).await
    }

    /// Pays for a permitted call on chain, unless its payment is never sent. Returns the gateway's report.
    fn pay(&mut self, call: &SeedCall, receipt_id: ReceiptId, nonce: B256) -> ReceivedReport {
        let (outcome, code, reason) = match random_below(&self.entropy, 1000) {
            0 | 1 => (Outcome::NeverSent, Some(Code::SignerLimit), Some("The signer's limit for the day is reached")),
            2 => (Outcome::Unknown, Some(Code::OutcomeUnknown), Some("The vendor did not answer in time")),
            _ => (Outcome::Delivered, None, None),
        };
        let (terms, is_sent) = (&call.proposal.terms, outcome != Outcome::NeverSent);
        let pay = || self.history.pay(receipt_id.made_at() + 2, terms.pay_to, terms.amount, Some(nonce));
        let transaction = is_sent.then(pay).filter(|_| code.is_none());
        let (reason, signature_digest) = (reason.map(str::to_owned), is_sent.then(|| B256::new(self.entropy.bytes())));
        let report = Report { reason, transaction, code, signature_digest, ..Report::new(receipt_id, 1, outcome) };
        ReceivedReport { report, time: call.time + SignedDuration::from_millis(900), trace: Some(call.trace) }
    }

    /// Approves four calls in five.
    async fn review(&mut self, id: &str, call: SeedCall, time: u64) -> Result<(), ControlError> {
        if random_below(&self.entropy, 5) == 0 {
            control::deny(&self.store, id, &finance(), Some("Last month's report covers this"), timestamp(time))
                .await?;
        } else {
            control::approve(&self.store, id, &finance(), None, timestamp(time)).await?;
            self.approved.push(call);
        }
        Ok(())
    }
}

fn finance() -> Person {
    Person { name: "finance".into(), aliases: Vec::new() }
}

fn timestamp(second: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second.cast_signed())
}

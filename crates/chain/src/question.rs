//! Yes-or-no questions about payers, hundreds of which one call answers.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::SolCall;
use bursar_scheme::Obligation;
use serde_json::json;

use crate::instrument::reader;
use crate::nonce::nonce_view;
use crate::state::{Call3, Outcome, VIEWS_PER_MULTICALL, View, aggregate3Call};
use crate::wallet::{is_acceptance, signature_view};
use crate::{Chain, MULTICALL, TokenAccount};

/// What Multicall3's encoding adds to each call.
const STEP_BYTES: usize = 160;

/// A question about the newest block.
pub struct Question {
    view: View,
    yes_if: Answer,
}

enum Answer {
    AtLeast(u128),
    Acceptance,
    Unspent(Box<Obligation>),
}

impl Question {
    /// Whether the account holds `units`.
    pub fn balance_covers(account: TokenAccount, units: u128) -> Self {
        Self { view: account.balance_view(), yes_if: Answer::AtLeast(units) }
    }

    /// Whether Permit2 may take `units` from it.
    pub fn allowance_covers(account: TokenAccount, units: u128) -> Self {
        Self { view: account.allowance_view(), yes_if: Answer::AtLeast(units) }
    }

    /// As [`Chain::wallet_accepts`].
    pub fn wallet_accepts(wallet: Address, hash: B256, signature: Bytes) -> Self {
        Self { view: signature_view(wallet, hash, signature), yes_if: Answer::Acceptance }
    }

    /// Whether its nonce has been neither used nor cancelled.
    pub fn nonce_is_unspent(obligation: &Obligation) -> Self {
        Self { view: nonce_view(obligation), yes_if: Answer::Unspent(Box::new(*obligation)) }
    }

    /// How much it adds to a call.
    pub fn bytes(&self) -> usize {
        STEP_BYTES + self.view.calldata.len().next_multiple_of(32)
    }

    fn read(&self, Outcome { success, returnData: returned }: &Outcome) -> Option<bool> {
        let word = || self.view.word(returned).ok().filter(|_| *success);
        match &self.yes_if {
            Answer::AtLeast(units) => Some(word()? >= U256::from(*units)),
            Answer::Unspent(obligation) => Some(!reader(obligation.instrument).is_spent(obligation, word()?)),
            Answer::Acceptance => Some(*success && is_acceptance(returned)),
        }
    }
}

impl Chain {
    /// One answer for each question, through Multicall3. Where that fails the answer is `None`: none is asked alone.
    pub async fn answer_together(&self, questions: &[Question]) -> Vec<Option<bool>> {
        let mut answers = Vec::with_capacity(questions.len());
        for questions in questions.chunks(VIEWS_PER_MULTICALL) {
            let outcomes = self.outcomes(questions).await.unwrap_or_default();
            answers.extend(questions.iter().enumerate().map(|(index, question)| question.read(outcomes.get(index)?)));
        }
        answers
    }

    async fn outcomes(&self, questions: &[Question]) -> Option<Vec<Outcome>> {
        let step = |Question { view, .. }: &Question| Call3 {
            target: view.contract,
            allowFailure: true,
            callData: view.calldata.clone(),
        };
        let all = View::new(MULTICALL, aggregate3Call { calls: questions.iter().map(step).collect() });
        // The node's error is not logged, since it may quote a signature.
        let returned: Bytes = self.ask(all.call(json!("latest"))).await.ok()?;
        if returned.is_empty() {
            self.providers.multicall_suspension.begin();
        }
        aggregate3Call::abi_decode_returns_validate(&returned).ok().filter(|all| all.len() == questions.len())
    }
}

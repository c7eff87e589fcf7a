//! What the contracts answer to an `eth_call`.

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::{SolCall, SolValue};
use bursar_chain::token::balanceOfCall;
use bursar_scheme::eip3009::abi::authorizationStateCall;
use bursar_scheme::permit2::abi::{Token::allowanceCall, nonceBitmapCall};
use bursar_scheme::permit2::{self, Proxy};

use super::Chain;
use super::authorization::NonceKey;
use super::block::Block;
use super::operation::Operation;
use super::token::{ASSET, MULTICALL, StepOutcome, aggregate3Call, isBlacklistedCall, pausedCall};

/// A call in progress. Its later steps see what its earlier ones did, and the chain sees none of it.
pub struct Call<'a> {
    chain: &'a mut Chain,
    state: Block,
    spent: Vec<NonceKey>,
}

impl<'a> Call<'a> {
    pub fn at(chain: &'a mut Chain, number: u64) -> Self {
        Self { state: chain.state_at(number), chain, spent: Vec::new() }
    }

    /// What `callee` returns, or `None` if it reverts. An address with no code, such as the L1 fee oracle's, returns nothing.
    pub fn run(&mut self, sender: Address, callee: Address, input: &[u8]) -> Option<Bytes> {
        if !self.chain.has_code(callee) {
            return Some(Bytes::new());
        }
        if callee == MULTICALL {
            return self.aggregate(input);
        }
        if let Some(word) = self.view(callee, input) {
            return Some(word.abi_encode().into());
        }
        let Operation::Redeem { signed, units, sender } = Operation::decode(sender, callee, input) else {
            panic!("the model of {callee} has no function for {}", Bytes::copy_from_slice(input))
        };
        let key = signed.authorization.nonce_key();
        let succeeds = !self.spent.contains(&key) && self.chain.redeem(&signed, units, sender, &mut self.state);
        self.spent.extend(succeeds.then_some(key));
        succeeds.then(Bytes::new)
    }

    fn aggregate(&mut self, input: &[u8]) -> Option<Bytes> {
        let mut outcomes = Vec::new();
        for step in aggregate3Call::abi_decode(input).expect("the model of Multicall3 has one function").steps {
            let output = self.run(MULTICALL, step.target, &step.input);
            if output.is_none() && !step.mayFail {
                return None;
            }
            outcomes.push(StepOutcome { succeeded: output.is_some(), output: output.unwrap_or_default() });
        }
        Some(aggregate3Call::abi_encode_returns(&outcomes).into())
    }

    fn view(&self, callee: Address, input: &[u8]) -> Option<U256> {
        let (chain, at) = (&self.chain, &self.state);
        if callee == permit2::ADDRESS {
            let nonceBitmapCall { owner, word } = nonceBitmapCall::abi_decode(input).ok()?;
            return Some(chain.nonce_bitmap(owner, word, at));
        }
        if let Ok(authorizationStateCall { authorizer: owner, nonce }) = authorizationStateCall::abi_decode(input) {
            let key = NonceKey { is_permit2: false, owner, nonce };
            return Some(U256::from(chain.is_spent(key, at) || self.spent.contains(&key)));
        }
        if input.starts_with(&isBlacklistedCall::SELECTOR) || input.starts_with(&pausedCall::SELECTOR) {
            return Some(U256::ZERO);
        }
        if let Ok(allowanceCall { owner, spender }) = allowanceCall::abi_decode(input) {
            return Some(U256::from(if spender == permit2::ADDRESS { at.allowance(owner) } else { 0 }));
        }
        Some(U256::from(at.balance(balanceOfCall::abi_decode(input).ok()?.owner)))
    }
}

impl Chain {
    pub(super) fn has_code(&self, address: Address) -> bool {
        [ASSET.address, permit2::ADDRESS, Proxy::EXACT, Proxy::UPTO].contains(&address)
            || address == MULTICALL && self.has_multicall
    }
}

//! Relays what an operator has had a wallet sign: a permit for its allowance, or a sweep. No route leads here.

use alloy_primitives::{Address, B256, Bytes, U64};
use bursar_chain::{Chain, ChainError, ContractCall, Pricing, RpcCall, with_margin};
use bursar_host::Clock;
use bursar_store::{Store, StoreError, Tx};
use serde_json::json;

use crate::config::Settings;
use crate::cost::explain;
use crate::journal::Account;

/// Why a permit may not have been relayed.
#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    /// The node cannot be read, or the token refuses the permit.
    #[error(transparent)]
    Chain(#[from] ChainError),
    /// The journal cannot be written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The gas cannot be paid.
    #[error("{0}")]
    Gas(String),
}

impl Settings {
    /// Submits a call of `token` at the relayer's expense, and returns the transaction's hash.
    ///
    /// Its nonce comes from the journal in `store`, so instances may be settling with the same key meanwhile.
    pub async fn relay(
        &self,
        token: Address,
        calldata: Bytes,
        chain: &Chain,
        store: &Store,
        clock: &Clock,
    ) -> Result<B256, RelayError> {
        let relayer = self.relayer();
        let pricing = Pricing::new(chain.gas_market(relayer).await?, self.max_fee_wei(chain.network()));
        let calls = [
            RpcCall::new("eth_estimateGas", json!([{"from": relayer, "to": token, "data": calldata}, "latest"])),
            RpcCall::new("eth_getTransactionCount", json!([relayer, "latest"])),
        ];
        let [gas, mined_nonces] = chain.batch_array(calls).await?;
        let (gas, mined_nonces): (u64, u64) = (gas.read::<U64>()?.to(), mined_nonces.read::<U64>()?.to());
        if gas > self.max_gas {
            return Err(RelayError::Gas(format!("the call needs {gas} gas, which is more than `maxGas`")));
        }
        let call = ContractCall { callee: token, calldata, gas_limit: with_margin(gas) };
        let fees = pricing.going();
        pricing.afford(pricing.cost_wei(&call, fees)).map_err(|cause| RelayError::Gas(explain(cause, relayer)))?;

        let (account, now) = (Account { network: chain.network(), key: self.key.clone() }, clock.millis());
        let enqueue = move |tx: &mut Tx| {
            Ok((account.enqueue(tx, &call, fees, mined_nonces, now)?, account.queue(tx, mined_nonces)?))
        };
        let (transaction, queue) = store.write(enqueue).await?;

        // No instance may be running, so this sends the transactions ahead of it too. If one is, it may have sent them
        // already, so a node's refusal proves nothing.
        let send = queue.values().map(|it| RpcCall::new("eth_sendRawTransaction", json!([it.signed.raw])));
        chain.batch(&Vec::from_iter(send)).await?;
        Ok(transaction)
    }
}

//! The interface through which chain data is interpreted for each instrument.

use alloy_primitives::{Address, B256, Bytes, U256};
use bursar_scheme::Obligation;

use crate::{Block, Fate, Log, Transaction, TransactionReceipt};

/// A transaction in a canonical block.
pub(crate) struct MinedTransaction {
    pub receipt: TransactionReceipt,
    pub block: Block,
    /// Present if the reader [needs it](Reader::needs_calldata).
    pub transaction: Option<Transaction>,
}

/// Reads one instrument's evidence. The methods do no I/O: they say what to ask, and what an answer means.
pub(crate) trait Reader: Sync {
    /// The contract and the calldata of the view that shows whether the nonce is spent. It returns one word.
    fn nonce_query(&self, obligation: &Obligation) -> (Address, Bytes);

    /// Whether the word that the view returned shows the nonce as spent.
    fn is_spent(&self, obligation: &Obligation, word: U256) -> bool;

    /// The topic filter for the token's logs that finds the transactions which may have spent these nonces.
    fn log_filter(&self, obligations: &[&Obligation]) -> [Vec<B256>; 3];

    /// Whether the transaction that wrote `log` may have spent this obligation's nonce, and so should be fetched.
    fn is_candidate(&self, obligation: &Obligation, log: &Log) -> bool;

    /// Whether it must see a transaction's input as well as its logs.
    fn needs_calldata(&self) -> bool;

    /// What one transaction did to the obligation. `Open` if it did nothing.
    fn fate_in(&self, obligation: &Obligation, mined: &MinedTransaction) -> Fate;

    /// The fate of a nonce that was spent in `block`, when none of that block's transactions shows how.
    fn fate_if_untraced(&self, block: Block) -> Fate;

    /// The token's events, besides `Transfer`, that a scan of a wallet must read. Each has the wallet as its first topic.
    fn wallet_events(&self) -> &'static [B256];

    /// The nonce that `log` cancels.
    fn cancelled_nonce(&self, log: &Log) -> Option<B256>;

    /// The nonce under which a `Transfer` was made, read from the log before it or from its calldata.
    fn nonce_of(&self, transfer: &Log, previous: Option<&Log>, transaction: Option<&Transaction>) -> Option<B256>;
}

//! What one mined transaction paid a payer in one token.

use bursar_chain::token::Transfer;
use bursar_chain::{B256, Block, Chain, ChainError, TransactionReceipt};
use bursar_money::Address;
use bursar_scheme::eip3009::abi::AuthorizationUsed;

use crate::claim::refunds::RefundRow;

/// A transaction in a block that the node holds to be canonical.
#[derive(Clone)]
pub struct Payout {
    pub receipt: TransactionReceipt,
    pub block: Block,
    /// Its transfers of the token, in order.
    transfers: Vec<TokenTransfer>,
}

#[derive(Clone, Copy)]
struct TokenTransfer {
    from: Address,
    to: Address,
    units: u128,
    /// That of the EIP-3009 authorization by which it was made.
    nonce: Option<B256>,
}

impl Payout {
    /// `None` if the node shows no such transaction in a block.
    pub async fn read(chain: &Chain, transaction: B256, token: Address) -> Result<Option<Self>, ChainError> {
        let Some(receipt) = chain.receipts(&[transaction]).await?.pop().flatten() else { return Ok(None) };
        let block = chain.block(receipt.block_number).await?;
        if block.hash != receipt.block_hash {
            return Err(ChainError::OutOfStep(block.number));
        }
        let (mut transfers, mut nonce) = (Vec::new(), None);
        for log in receipt.logs.iter().filter(|log| receipt.status == 1 && log.address == token) {
            if let Some(Transfer { from, to, value }) = log.decode() {
                transfers.push(TokenTransfer { from, to, units: value.saturating_to(), nonce });
            }
            nonce = log.decode::<AuthorizationUsed>().map(|used| used.nonce);
        }
        Ok(Some(Self { receipt, block, transfers }))
    }

    /// What `payer` received, less what they sent. So money that only went round counts for nothing.
    pub fn units_to(&self, payer: Address) -> u128 {
        let sum = |side: fn(&TokenTransfer) -> Address| {
            self.transfers.iter().filter(|it| side(it) == payer).fold(0, |sum: u128, it| sum.saturating_add(it.units))
        };
        sum(|it| it.to).saturating_sub(sum(|it| it.from))
    }

    /// The wallet that sent `payer` the most at once.
    pub fn source(&self, payer: Address) -> Option<Address> {
        let received = self.transfers.iter().filter(|it| it.to == payer && it.from != payer);
        received.max_by_key(|it| it.units).map(|it| it.from)
    }

    /// What went from `wallet` to `payer` under this nonce.
    pub fn units_under(&self, nonce: B256, wallet: Address, payer: Address) -> Option<u128> {
        self.transfers.iter().find(|it| (it.nonce, it.from, it.to) == (Some(nonce), wallet, payer)).map(|it| it.units)
    }

    /// The refund wallet's `refund`, as sent by this transaction for `units`. If this database never counted it, it
    /// counts on its block's day.
    pub fn completes(&self, refund: &RefundRow, units: u128) -> RefundRow {
        let sent = refund.sent_in(self.receipt.transaction_hash, self.block);
        RefundRow { units, accepted_at_ms: refund.accepted_at_ms.or(sent.block_time_ms), ..sent }
    }

    pub fn uses(&self, nonce: B256) -> bool {
        self.transfers.iter().any(|it| it.nonce == Some(nonce))
    }

    /// What `wallet` paid for gas, if it sent the transaction.
    pub fn gas_wei_of(&self, wallet: Address) -> Option<u128> {
        (self.receipt.from == Some(wallet)).then_some(self.receipt.cost.total_wei)
    }
}

//! Controls for tests and the demo. JSON-RPC callers cannot reach them.
//!
//! Those that mine do so at once, even while mining is paused, and panic if the block cannot be written.

use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, sol};
use bursar_chain::token::balanceOfCall;
use bursar_scheme::permit2;
use revm::context::TxEnv;

use crate::devnet::Devnet;
use crate::limits::Limits;
use crate::network::{CHAIN_ID, TOKEN, WALLET_FACTORY};
use crate::node::message;
use crate::pool::Pool;
use crate::{evm, l1_fee};

const WRITABLE: &str = "the devnet's folder is writable";

sol! {
    function deploy(address owner) returns (address);
    function approve(address spender, uint256 value);
}

impl Devnet {
    /// Gives `account` ether for gas, and mints it `units` of the token.
    pub fn fund(&self, account: Address, units: u128) {
        self.node.lock().fund(account, units).expect(WRITABLE);
    }

    /// The units of the token that `owner` holds.
    pub fn balance(&self, owner: Address) -> u128 {
        self.view(TOKEN, &balanceOfCall { owner }).expect("the token answers balanceOf").saturating_to()
    }

    /// The chain's clock: the timestamp of its newest block.
    pub fn time(&self) -> u64 {
        self.node.lock().ledger.head().header.timestamp
    }

    /// Lets Permit2 take `units` from `owner`, who must have been funded.
    pub fn allow(&self, owner: Address, units: u128) {
        let approval = approveCall { spender: permit2::ADDRESS, value: U256::from(units) };
        self.call_token(owner, approval.abi_encode()).expect("the token lets anyone approve");
    }

    /// The units that Permit2 may still take from `owner`.
    pub fn allowance(&self, owner: Address) -> u128 {
        let call = permit2::abi::Token::allowanceCall { owner, spender: permit2::ADDRESS };
        self.view(TOKEN, &call).expect("the token answers allowance").saturating_to()
    }

    /// [Calls](Self::call) the token.
    pub fn call_token(&self, sender: Address, calldata: impl Into<Bytes>) -> Option<B256> {
        self.call(sender, TOKEN, calldata)
    }

    /// Calls a contract as `sender`, who must have been funded but whose key is not needed.
    /// Returns the transaction's hash if it succeeded.
    pub fn call(&self, sender: Address, contract: Address, calldata: impl Into<Bytes>) -> Option<B256> {
        let mut node = self.node.lock();
        node.impersonate(sender, [message(contract.into(), calldata.into())]).expect(WRITABLE);
        node.ledger.head().transactions.iter().find(|mined| mined.succeeded).map(|mined| mined.hash)
    }

    /// Deploys an ERC-1271 wallet that accepts the signatures of `owner`, and returns its address.
    pub fn deploy_wallet(&self, owner: Address) -> Address {
        let (wallet, deployment) = self.plan_wallet(owner);
        self.fund(owner, 0);
        self.node.lock().impersonate(owner, [message(WALLET_FACTORY.into(), deployment)]).expect(WRITABLE);
        wallet
    }

    /// Where the wallet of `owner` will be, and the calldata by which the factory makes it. Each owner gets one.
    pub fn plan_wallet(&self, owner: Address) -> (Address, Bytes) {
        let deployment = deployCall { owner };
        (
            self.view(WALLET_FACTORY, &deployment).expect("the factory makes anyone a wallet"),
            deployment.abi_encode().into(),
        )
    }

    /// Mines whatever is waiting, or else an empty block.
    pub fn mine(&self) {
        self.node.lock().mine(true).expect(WRITABLE);
    }

    /// Stops the miner. Transactions are still accepted, and wait.
    pub fn pause(&self) {
        self.node.lock().paused = true;
    }

    /// Starts the miner again.
    pub fn resume(&self) {
        self.node.lock().paused = false;
        self.work.notify_one();
    }

    /// Puts the chain's clock forward, and mines.
    pub fn advance(&self, by: Duration) {
        self.node.lock().clock_lead += by;
        self.mine();
    }

    /// Puts the chain's clock forward as Base's moves, with an empty block for every 200 ms.
    pub fn pass(&self, time: Duration) {
        const BLOCK_TIME: Duration = Duration::from_millis(200);
        let mut node = self.node.lock();
        for _ in 0..time.as_millis() / BLOCK_TIME.as_millis() {
            node.clock_lead += BLOCK_TIME;
            node.mine(true).expect(WRITABLE);
        }
    }

    /// Replaces the newest `depth` blocks with a longer run of empty ones. Their transactions are forgotten.
    pub fn reorg(&self, depth: u64) {
        self.node.lock().reorg(depth).expect(WRITABLE);
    }

    /// How many transactions wait for a block.
    pub fn waiting(&self) -> usize {
        self.node.lock().pool.len()
    }

    /// Forgets the transactions that wait, as a node does when it restarts.
    pub fn drop_waiting(&self) {
        self.node.lock().pool = Pool::default();
    }

    /// Keeps `safe` and `finalized` this many blocks behind `latest`. At first they are level.
    pub fn set_finality_lag(&self, blocks: u64) {
        self.node.lock().finality_lag = blocks;
    }

    /// Sets the base fee of the blocks to come. Transactions that offer less wait.
    pub fn set_base_fee(&self, wei: u64) {
        self.node.lock().base_fee = wei;
    }

    /// Charges every later transaction an L1 data fee, as Base does, and installs the oracle that quotes it.
    pub fn set_l1_fee(&self, wei_per_byte: u64) {
        self.node.lock().edit_state(|state| l1_fee::set_price(state, wei_per_byte)).expect(WRITABLE);
    }

    /// The ether that `account` holds, in wei.
    pub fn ether(&self, account: Address) -> u128 {
        self.node.lock().ledger.state().account(account).balance.saturating_to()
    }

    /// Leaves `account` with exactly this much ether.
    pub fn set_ether(&self, account: Address, wei: u128) {
        self.node.lock().edit_state(|state| state.set_balance(account, U256::from(wei))).expect(WRITABLE);
    }

    /// Puts `code` at an address, as an EIP-7702 delegation does. Empty code removes a contract.
    pub fn set_code(&self, address: Address, code: impl Into<Bytes>) {
        self.node.lock().edit_state(|state| state.set_code(address, code.into())).expect(WRITABLE);
    }

    /// Refuses requests as a public provider would.
    pub fn set_limits(&self, limits: Limits) {
        self.node.lock().limits = limits;
    }

    /// The method of each JSON-RPC call since this was last asked, counting a batch's members. The first asking starts
    /// the count.
    pub fn take_calls(&self) -> Vec<String> {
        self.node.lock().usage.methods.replace(Vec::new()).unwrap_or_default()
    }

    fn view<C: SolCall>(&self, contract: Address, call: &C) -> Option<C::Return> {
        let ledger = &self.node.lock().ledger;
        let data = call.abi_encode().into();
        let call = TxEnv { kind: contract.into(), data, chain_id: Some(CHAIN_ID), ..TxEnv::default() };
        let result = evm::call(&ledger.state(), &ledger.head().header, call).ok().filter(|it| it.is_success())?;
        C::abi_decode_returns(result.output()?).ok()
    }
}

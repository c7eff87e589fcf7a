//! Reads an EVM chain over JSON-RPC, and finds out what became of a signed payment.
//!
//! Providers are honest but fallible: they limit ranges, batches and rates, and they lag. So every conclusion here
//! is based on data that a node returned, never on data being absent.
//!
//! Reads use six methods: `eth_chainId`, `eth_getBlockByNumber`, `eth_call`, `eth_getLogs`,
//! `eth_getTransactionReceipt` and `eth_getTransactionByHash`.

mod bisect;
mod block;
mod chain;
mod config;
mod error;
mod fate;
mod finality;
mod hold;
mod inflow;
mod instrument;
mod limit;
mod log;
mod nonce;
mod rpc;
mod scan;
pub mod token;
mod transport;
mod tuning;
mod wallet;

pub use alloy_primitives::B256;
use alloy_primitives::{Address, address};
pub use block::Block;
pub use chain::{Chain, Chains};
pub use config::{Config, NetworkConfig};
pub use error::{ChainError, Rejection};
pub use finality::Finality;
pub use hold::{Fate, Hold, Since};
pub use inflow::Inflow;
pub(crate) use log::Transaction;
pub use log::{Log, TransactionReceipt};
pub use nonce::NonceQuery;
pub use rpc::{RpcAnswer, RpcCall};
pub use scan::{Cursor, Movement, Outflow, Scan};
pub use transport::{HttpTransport, Transport};
pub use tuning::Tuning;

/// Where Multicall3 is, on every chain that has it.
pub const MULTICALL: Address = address!("0xcA11bde05977b3631167028862bE2a173976CA11");

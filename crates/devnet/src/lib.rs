//! An embedded EVM chain with a token like USDC and Permit2, behind JSON-RPC.
//!
//! It takes Base Sepolia's chain id and puts its token at USDC's address there, so nothing else in Bursar needs to
//! know that it exists.

mod config;
mod contracts;
mod controls;
mod devnet;
mod evm;
mod journal;
mod l1_fee;
mod ledger;
mod limits;
mod network;
mod node;
mod pool;
mod rpc;
mod running;
mod state;
mod transaction;

pub use config::{Account, Config, Settings};
pub use devnet::Devnet;
pub use limits::Limits;
pub use network::{NETWORK, TOKEN, WALLET_FACTORY, asset};
pub use running::Running;

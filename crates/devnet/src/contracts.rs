//! The contracts that every devnet has.

use alloy_primitives::{Address, Bytes, hex};
use bursar_chain::MULTICALL;
use bursar_scheme::permit2::{self, Proxy};

use crate::network::{TOKEN, WALLET_FACTORY};

/// Newer code is installed over an older chain's storage, so a contract may only append to its state variables.
const COMPILED: [(Address, &str); 6] = [
    (TOKEN, include_str!("../contract/Token.hex")),
    (WALLET_FACTORY, include_str!("../contract/Factory.hex")),
    (MULTICALL, include_str!("../contract/Multicall.hex")),
    (permit2::ADDRESS, include_str!("../contract/Permit2.hex")),
    (Proxy::EXACT, include_str!("../contract/ExactProxy.hex")),
    (Proxy::UPTO, include_str!("../contract/UptoProxy.hex")),
];

/// Each contract's address and code.
pub(crate) fn all() -> impl Iterator<Item = (Address, Bytes)> {
    COMPILED.into_iter().map(|(address, compiled)| (address, code(compiled)))
}

/// The code of the L1 fee's oracle, which only a devnet with that fee has.
pub(crate) fn fee_oracle() -> Bytes {
    code(include_str!("../contract/FeeOracle.hex"))
}

fn code(compiled: &str) -> Bytes {
    hex::decode(compiled.trim()).expect("the compiler writes hexadecimal").into()
}

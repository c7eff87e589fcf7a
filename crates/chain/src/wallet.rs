//! Asks a contract wallet whether a signature is its own (ERC-1271).

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::{SolCall, SolValue};
use serde_json::json;

use crate::state::View;
use crate::{Chain, ChainError};

const ERC6492_SUFFIX: [[u8; 2]; 16] = [[0x64, 0x92]; 16];

alloy_sol_types::sol! {
    function isValidSignature(bytes32 hash, bytes signature) returns (bytes4);
}

impl Chain {
    /// Whether the contract at `wallet` accepts `signature` over `hash`. False if nothing is deployed there.
    pub async fn wallet_accepts(&self, wallet: Address, hash: B256, signature: Bytes) -> Result<bool, ChainError> {
        match self.ask::<Bytes>(signature_view(wallet, hash, signature).call(json!("latest"))).await {
            Ok(answer) => Ok(is_acceptance(&answer)),
            Err(ChainError::Rejected(rejection)) if rejection.is_revert() => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// Whether a signature says that it carries the deployment of its wallet.
pub fn is_erc6492(signature: &[u8]) -> bool {
    signature.ends_with(ERC6492_SUFFIX.as_flattened())
}

pub(crate) fn signature_view(wallet: Address, hash: B256, signature: Bytes) -> View {
    View::new(wallet, isValidSignatureCall { hash, signature: unwrap_erc6492(&signature).unwrap_or(signature) })
}

/// The length rules out a contract that merely echoes its input.
pub(crate) fn is_acceptance(answer: &[u8]) -> bool {
    answer.len() == 32 && answer.starts_with(&isValidSignatureCall::SELECTOR)
}

/// The signature inside an ERC-6492 wrapper. A client may go on wrapping it after the wallet has been deployed.
fn unwrap_erc6492(signature: &[u8]) -> Option<Bytes> {
    let wrapper = signature.strip_suffix(ERC6492_SUFFIX.as_flattened())?;
    <(Address, Bytes, Bytes)>::abi_decode_params(wrapper).ok().map(|(_factory, _deployment, inner)| inner)
}

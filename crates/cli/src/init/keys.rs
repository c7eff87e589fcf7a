//! New keys, as the files that hold them.

use alloy_primitives::hex;
use bursar_config::ExposeSecret;
use bursar_host::Entropy;
use bursar_identity::LocalIssuer;
use bursar_money::Address;
use bursar_receipt::ReceiptKey;

use super::files::Files;

/// The issuer's, the authority's and the payer's keys. Returns the payer's address.
pub(crate) fn add_buyer_keys(files: &mut Files, entropy: &Entropy) -> Address {
    let issuer = LocalIssuer::generate(entropy);
    files.add_secret("keys/issuer.jwk", issuer.private_jwk().expose_secret());
    files.add_secret("keys/issuer.jwks.json", &issuer.jwks());

    let seed = entropy.bytes();
    files.add_secret("keys/receipt.jwk", &ReceiptKey::generate_jwk(&seed));
    files.add_secret("keys/receipt.jwks.json", &ReceiptKey::from_seed(&seed).public().to_jwks());

    add_token(files, "keys/authority.token", entropy);
    add_token(files, "keys/signer.token", entropy);
    add_wallet(files, "keys/payer.key", entropy)
}

/// An Ethereum key. Returns its address.
pub(crate) fn add_wallet(files: &mut Files, path: &'static str, entropy: &Entropy) -> Address {
    let (key, address) = bursar_signer::generate_key(entropy);
    files.add_secret(path, key.expose_secret());
    address
}

pub(crate) fn add_token(files: &mut Files, path: &'static str, entropy: &Entropy) {
    files.add_secret(path, &hex::encode(entropy.bytes::<32>()));
}

//! The receipt keys that a configuration names, and whether its roles agree on them.

use bursar_config::{ExposeSecret, FileSource, Problems};
use bursar_receipt::{ReceiptKey, ReceiptKeys};

use super::Config;

/// Finds a role that does not trust the authority's key, as when the steps of a key rotation are taken out of order.
/// That would stop every purchase in this process.
pub(super) fn check(config: &Config, problems: &mut Problems) {
    let Some(key) = signing_key(config) else { return };
    for (place, _) in trusted_sets(config).filter(|(_, set)| !set.trusts(&key)) {
        let remedy = "add it with `bursar keys trust` before the authority signs with it";
        problems.add(place, format!("this set lacks the authority's key {}; {remedy}", key.kid()));
    }
}

/// A file that cannot be used is left out here, since its role reports it.
pub(crate) fn signing_key(config: &Config) -> Option<ReceiptKey> {
    ReceiptKey::parse(config.authority.as_ref()?.receipt_key.read().ok()?.expose_secret()).ok()
}

/// Each role that verifies receipts or grants, with the keys that it trusts.
pub(crate) fn trusted_sets(config: &Config) -> impl Iterator<Item = (String, ReceiptKeys)> {
    let named = |place: String, file: &FileSource| Some((place, ReceiptKeys::parse(&file.read().ok()?).ok()?));
    let gateway = config
        .gateway()
        .and_then(|(name, it)| named(format!("{name}.payments.receiptKeys"), &it.payments.as_ref()?.receipt_keys));
    let signer = config.signer.as_ref().and_then(|it| named("signer.receiptKeys".into(), &it.receipt_keys));
    gateway.into_iter().chain(signer)
}

//! Checks that whatever is missing from the start of the chain was declared, and was old enough.

use bursar_receipt::{ReceiptKeys, Seal};

use super::finding::Fault;
use crate::{Checkpoint, Cut, Link, Manifest, SealedCut};

/// An export from the beginning starts at the first record, or else exactly at a cut.
pub(super) fn check_start(manifest: &Manifest, keys: &ReceiptKeys) -> Result<(), Fault> {
    let declared = match &manifest.cut {
        Some(sealed) => check_seals(sealed, keys).map(|()| sealed.cut.through)?,
        None if manifest.since.is_none() => Link::default(),
        None => return Ok(()),
    };
    if manifest.after == declared { Ok(()) } else { Err(Fault::UndeclaredCut { last: manifest.after.seq }) }
}

/// The cut is signed, and ends at a checkpoint that was signed before its horizon.
pub(super) fn check_seals(SealedCut { cut, seal }: &SealedCut, keys: &ReceiptKeys) -> Result<(), Fault> {
    let signed: Cut = keys.verify_seal(Seal::Cut, seal).map_err(|why| Fault::BadSeal { what: "cut", why })?;
    if signed != *cut {
        return Err(Fault::Misstated("cut"));
    }
    let checkpoint: Checkpoint = keys
        .verify_seal(Seal::Checkpoint, &cut.checkpoint)
        .map_err(|why| Fault::BadSeal { what: "checkpoint of the cut", why })?;
    if checkpoint.time >= cut.horizon || checkpoint.through.seq.checked_add(1) != Some(cut.through.seq) {
        return Err(Fault::UndeclaredCut { last: cut.through.seq });
    }
    if checkpoint.through != cut.previous {
        return Err(Fault::Rewritten { first: 1, last: cut.previous.seq });
    }
    Ok(())
}

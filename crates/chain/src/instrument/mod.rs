//! One module for each instrument: how the chain shows that its nonce is spent, and on what.

mod eip3009;
mod permit2;
mod reader;

use bursar_scheme::Instrument;

pub(crate) use self::reader::{MinedTransaction, Reader};

/// Every instrument's reader.
pub(crate) const READERS: [&dyn Reader; 2] = [&eip3009::Eip3009, &permit2::Permit2];

pub(crate) fn reader(instrument: Instrument) -> &'static dyn Reader {
    match instrument {
        Instrument::Eip3009 => &eip3009::Eip3009,
        Instrument::Permit2(_) => &permit2::Permit2,
    }
}

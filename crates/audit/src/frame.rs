//! The lines of an export that are not part of the chain: its header, its trailer and carried records.

use alloy_primitives::B256;
use bursar_receipt::{ReceiptKey, Seal};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::{Link, SealedCut, WalletBlocks};

/// What an export holds. Its header and its trailer both sign this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// The format's version.
    pub v: u32,
    /// When it was made.
    pub exported_at: Timestamp,
    /// The start of the period that was asked for. `None` is the beginning.
    pub since: Option<Timestamp>,
    /// The end of that period. `None` is `exported_at`.
    pub until: Option<Timestamp>,
    /// The record just before its first.
    pub after: Link,
    /// Its last record.
    pub through: Link,
    /// Each wallet, with the blocks in which the export accounts for everything that left it.
    pub wallets: Vec<WalletBlocks>,
    /// Set if the period begins before the evidence that is kept. The export then begins at this cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<SealedCut>,
}

/// A digest of an export's carried lines: records from outside its period that those inside refer to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Carried(B256);

impl Manifest {
    /// The `v` of this format.
    pub const VERSION: u32 = 1;

    /// How many records of the chain the export holds.
    pub fn records(&self) -> u64 {
        self.through.seq.saturating_sub(self.after.seq)
    }

    /// The export's first line.
    pub fn header(&self, key: &ReceiptKey) -> String {
        Frame { manifest: self.clone(), carried: None }.line("header", Seal::Header, key)
    }

    /// The export's last line.
    pub fn trailer(&self, carried: Carried, key: &ReceiptKey) -> String {
        Frame { manifest: self.clone(), carried: Some(carried) }.line("trailer", Seal::Trailer, key)
    }
}

impl Carried {
    /// Wraps a record's line in a `carried` line, and adds it to the digest.
    pub fn carry(&mut self, record: &str) -> String {
        self.0 = B256::new(Sha256::new_with_prefix(self.0).chain_update(record).finalize().into());
        format!(r#"{{"kind":"carried","record":{record}}}"#)
    }
}

/// What a header or trailer signs.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Frame {
    #[serde(flatten)]
    pub manifest: Manifest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<Carried>,
}

/// A header or trailer: its claims for people to read, and the same under a signature.
#[derive(Serialize, Deserialize)]
pub(crate) struct SignedFrame {
    kind: String,
    #[serde(flatten)]
    pub frame: Frame,
    pub seal: String,
}

/// The kinds of line in an export.
pub(crate) enum Line<'a> {
    Header,
    Trailer,
    /// With the line of the record inside.
    Carried(&'a str),
    Chained,
}

impl Frame {
    fn line(self, kind: &str, seal: Seal, key: &ReceiptKey) -> String {
        let sealed = SignedFrame { kind: kind.to_owned(), seal: key.sign_seal(seal, &self), frame: self };
        serde_json::to_string(&sealed).expect("a manifest is plain data")
    }
}

impl<'a> Line<'a> {
    pub fn of(text: &'a str) -> Self {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            kind: &'a str,
            #[serde(borrow)]
            record: Option<&'a RawValue>,
        }
        if text.starts_with(r#"{"seq":"#) {
            return Self::Chained;
        }
        match serde_json::from_str(text) {
            Ok(Envelope { kind: "header", .. }) => Self::Header,
            Ok(Envelope { kind: "trailer", .. }) => Self::Trailer,
            Ok(Envelope { kind: "carried", record: Some(record) }) => Self::Carried(record.get()),
            _ => Self::Chained,
        }
    }
}

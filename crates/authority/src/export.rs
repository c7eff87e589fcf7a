//! Exports a period of the evidence between a signed header and trailer, a page at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_audit::{Blocks, Carried, Event, Link, Manifest, Record, WalletBlocks};
use bursar_chain::{Chains, Finality};
use bursar_money::Network;
use bursar_receipt::{ReceiptId, ReceiptKey};
use bursar_store::{Row, Store, StoreError, Tx, Value, params};
use jiff::Timestamp;

use crate::Authority;
use crate::ledger::wallets::Wallet;
use crate::ledger::{evidence, first_id_at, from_json, receipt_id, seconds};

const PAGE: u64 = 500;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);

/// Which records to export. It is widened to the nearest checkpoints, which say what had been read of the chain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    /// From the beginning, by default.
    pub since: Option<Timestamp>,
    /// Exclusive. Up to now, by default.
    pub until: Option<Timestamp>,
}

/// An export under way. It holds no transaction open, since the records that it reads never change.
pub struct Export {
    /// What it holds.
    pub manifest: Manifest,
    /// The networks whose newest block could not be read. For those, the export ends at the last block that the ledger
    /// read.
    pub unreached: Vec<Network>,
    store: Store,
    key: Arc<ReceiptKey>,
    started_at: u64,
    carried: Carried,
    stage: Stage,
}

/// What to write next. A stage with several pages holds the last id or sequence number that it has written.
#[derive(Clone, Copy)]
enum Stage {
    Header,
    PolicyAndApprovals,
    Held(ReceiptId),
    Chain(u64),
    Trailer,
    Done,
}

/// A place in the chain, with its time and how far each wallet had been read by then.
#[derive(Default)]
struct Boundary {
    link: Link,
    time: u64,
    wallets: Vec<WalletBlocks>,
}

impl Authority {
    /// Begins an export under this instance's key.
    pub async fn export(&self, period: Period) -> Result<Export, StoreError> {
        let key = self.settings.load().decision_settings.key.clone();
        Export::begin(&self.store, key, &self.chains, period, self.host.clock.now()).await
    }
}

impl Export {
    /// Determines which records the export will hold. The store may be read-only.
    pub async fn begin(
        store: &Store,
        key: Arc<ReceiptKey>,
        chains: &Chains,
        period @ Period { since, until }: Period,
        now: Timestamp,
    ) -> Result<Self, StoreError> {
        // The heads are read before the records. So every payment in these blocks has its permit among those, and
        // an audit can catch a transfer that the ledger has yet to see.
        let (mut heads, mut unreached) = (BTreeMap::new(), Vec::new());
        for chain in chains.iter().filter(|_| until.is_none_or(|until| until > now)) {
            match tokio::time::timeout(HEAD_TIMEOUT, chain.with_finality(Finality::Latest).head()).await {
                Ok(Ok(head)) => _ = heads.insert(chain.network(), head.number),
                _ => unreached.push(chain.network()),
            }
        }
        let (start, end) = store.read(move |tx| boundaries(tx, period, now)).await?;

        let between = |&WalletBlocks { wallet, blocks }: &WalletBlocks| {
            let earlier = start.wallets.iter().find(|it| it.wallet == wallet).and_then(|it| it.blocks);
            let blocks = blocks.map(|Blocks { after, through }| {
                let after = earlier.map_or(after, |earlier| earlier.through);
                Blocks { after, through: through.max(after).max(heads.get(&wallet.network).copied().unwrap_or(0)) }
            });
            WalletBlocks { wallet, blocks }
        };
        let (wallets, after, through) = (end.wallets.iter().map(between).collect(), start.link, end.link);
        let manifest = Manifest { v: Manifest::VERSION, exported_at: now, since, until, after, through, wallets };
        let (store, carried, stage) = (store.clone(), Carried::default(), Stage::Header);
        Ok(Self { manifest, unreached, store, key, started_at: start.time, carried, stage })
    }

    /// The next few whole lines, or `None` after the trailer.
    pub async fn next(&mut self) -> Result<Option<String>, StoreError> {
        let (after, through) = (self.manifest.after.seq, self.manifest.through.seq);
        let mut lines = Vec::new();
        while lines.is_empty() {
            self.stage = match self.stage {
                Stage::Header => {
                    lines.push(self.manifest.header(&self.key));
                    if after == 0 { Stage::Chain(0) } else { Stage::Held(first_id_at(0)) }
                }
                Stage::Held(done) => {
                    self.carry_held(done, &mut lines).await?.map_or(Stage::PolicyAndApprovals, Stage::Held)
                }
                Stage::PolicyAndApprovals => {
                    self.carry(POLICY, params![after], &mut lines).await?;
                    self.carry(APPROVALS, params![after, self.started_at], &mut lines).await?;
                    Stage::Chain(after)
                }
                Stage::Chain(done) if done < through => {
                    let last = through.min(done + PAGE);
                    if after > 0 || self.manifest.until.is_some() {
                        self.carry(REFERRED, params![done, last, after, through], &mut lines).await?;
                    }
                    lines.extend(self.lines(CHAIN, params![done, last]).await?);
                    Stage::Chain(last)
                }
                Stage::Chain(_) => Stage::Trailer,
                Stage::Trailer => {
                    lines.push(self.manifest.trailer(self.carried, &self.key));
                    Stage::Done
                }
                Stage::Done => return Ok(None),
            };
        }
        Ok(Some(lines.join("\n") + "\n"))
    }

    /// Adds the earlier permits of a page of the holds after `done`, since those may be paid in the export's blocks.
    /// Returns the last hold of the page.
    async fn carry_held(&mut self, done: ReceiptId, lines: &mut Vec<String>) -> Result<Option<ReceiptId>, StoreError> {
        let after = self.manifest.after.seq;
        let page = self.store.read(move |tx| {
            let holds = tx.query(HOLDS, params![done.to_bytes(), PAGE])?;
            let ids = holds.iter().map(|row| receipt_id(row, "id")).collect::<Result<Vec<_>, _>>()?;
            let permits = tx.query_in(PERMITS, &params![after], ids.iter().map(ReceiptId::to_string))?;
            Ok((ids.last().copied(), permits.iter().map(line_of).collect::<Result<Vec<_>, _>>()?))
        });
        let (last, permits) = page.await?;
        lines.extend(permits.iter().map(|line| self.carried.carry(line)));
        Ok(last)
    }

    /// Adds records from outside the period.
    async fn carry<const N: usize>(
        &mut self,
        sql: &'static str,
        params: [Value; N],
        lines: &mut Vec<String>,
    ) -> Result<(), StoreError> {
        let records = self.lines(sql, params).await?;
        lines.extend(records.iter().map(|line| self.carried.carry(line)));
        Ok(())
    }

    async fn lines<const N: usize>(&self, sql: &'static str, params: [Value; N]) -> Result<Vec<String>, StoreError> {
        self.store.read(move |tx| tx.query(sql, params)?.iter().map(line_of).collect()).await
    }
}

// `seq + 0` keeps a planner from walking the whole chain in order, where the index of subjects finds a few rows.

const CHAIN: &str = "SELECT seq, hash, body FROM authority_evidence WHERE seq > $1 AND seq <= $2 ORDER BY seq";

const HOLDS: &str = "SELECT id FROM authority_holds WHERE id > $1 ORDER BY id LIMIT $2";

const PERMITS: &str = "SELECT seq, hash, body FROM authority_evidence
    WHERE subject IN ({keys}) AND kind IN ('decision', 'recovery') AND seq + 0 <= $1 ORDER BY seq + 0";

/// The policy in force as the period begins.
const POLICY: &str = "SELECT seq, hash, body FROM authority_evidence
    WHERE subject IS NULL AND kind = 'policy' AND seq <= $1 ORDER BY seq DESC LIMIT 1";

/// Earlier approvals that could still be used in the period, with a day to spare for clocks that differ.
const APPROVALS: &str = "SELECT seq, hash, body FROM authority_evidence
    WHERE subject IN (SELECT id FROM authority_approvals WHERE state = 'used' AND expires_at + 86400 >= $2)
      AND kind = 'approval' AND seq + 0 <= $1 ORDER BY seq + 0";

/// The earlier permits of a page's settlements and untraced payments, and the later explanations of its alerts.
const REFERRED: &str = "SELECT seq, hash, body FROM authority_evidence
    WHERE subject IN (SELECT subject FROM authority_evidence WHERE seq > $1 AND seq <= $2
                        AND kind IN ('settlement', 'untraced', 'alert'))
      AND (kind IN ('decision', 'recovery') AND seq + 0 <= $3 OR kind = 'explanation' AND seq + 0 > $4) ORDER BY seq + 0";

fn boundaries(tx: &mut Tx, period: Period, now: Timestamp) -> Result<(Boundary, Boundary), StoreError> {
    let start = period.since.map(|since| last_checkpoint_before(tx, since)).transpose()?.unwrap_or_default();
    let mut end = None;
    if let Some(until) = period.until.filter(|until| *until <= now) {
        let before = Some(last_checkpoint_before(tx, until)?).filter(|it| it.link.seq >= start.link.seq);
        let seq = before.as_ref().map_or(start.link.seq, |it| it.link.seq);
        let next = tx.query_opt("SELECT written_at FROM authority_evidence WHERE seq = $1", params![seq + 1])?;
        let is_whole = next.map(|row| row.get::<u64>(0)).transpose()?.is_some_and(|time| time >= round_up(until));
        end = match before.filter(|_| is_whole) {
            Some(before) => Some(before),
            None => checkpoint(tx, "seq > $1 ORDER BY seq", seq)?,
        };
    }
    let end = match end {
        Some(end) => end,
        None => {
            let wallets = Wallet::all(tx)?.iter().map(Wallet::blocks).collect();
            Boundary { link: evidence::head(tx)?.0, time: seconds(now), wallets }
        }
    };
    Ok((start, end))
}

fn last_checkpoint_before(tx: &mut Tx, time: Timestamp) -> Result<Boundary, StoreError> {
    Ok(checkpoint(tx, "written_at < $1 ORDER BY seq DESC", seconds(time))?.unwrap_or_default())
}

fn checkpoint(tx: &mut Tx, which: &str, bound: u64) -> Result<Option<Boundary>, StoreError> {
    let sql =
        format!("SELECT * FROM authority_evidence WHERE subject IS NULL AND kind = 'checkpoint' AND {which} LIMIT 1");
    let Some(row) = tx.query_opt(&sql, params![bound])? else { return Ok(None) };
    let Record { event: Event::Checkpoint { wallets, .. }, .. } = from_json(&row, "body")? else {
        return Err(StoreError::corrupt("a record is filed as a checkpoint, and is none"));
    };
    Ok(Some(Boundary { link: link_of(&row)?, time: row.get("written_at")?, wallets }))
}

fn line_of(row: &Row) -> Result<String, StoreError> {
    Ok(link_of(row)?.line(&row.get::<String>("body")?))
}

fn link_of(row: &Row) -> Result<Link, StoreError> {
    Ok(Link { seq: row.get("seq")?, hash: row.get("hash")? })
}

fn round_up(time: Timestamp) -> u64 {
    seconds(time) + u64::from(time.subsec_nanosecond() > 0)
}

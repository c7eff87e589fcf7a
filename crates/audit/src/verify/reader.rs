//! One pass over the export: its header, each record in turn, and its trailer.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

use bursar_receipt::{ReceiptKeys, Seal};

use super::finding::{Fault, Findings};
use super::records::RecordSummary;
use super::sequence::Sequence;
use crate::frame::{Frame, Line, SignedFrame};
use crate::lines::Lines;
use crate::{Carried, Checkpoint, Event, KeptRecords, Link, Manifest, Record, link};

/// Reads the manifest. `None` if the header is missing or invalid, in which case nothing else can be checked.
pub(super) fn read_header(
    lines: &mut Lines<impl BufRead>,
    keys: &ReceiptKeys,
    findings: &mut Findings,
) -> io::Result<Option<Manifest>> {
    let (line, text) = lines.next()?.unwrap_or((1, ""));
    let frame = match Line::of(text) {
        Line::Header => verify_frame(text, "header", Seal::Header, keys),
        _ => Err(Fault::NoHeader),
    };
    Ok(frame.map_err(|fault| findings.add(line, fault)).ok().map(|frame| frame.manifest))
}

pub(super) struct ExportReader<'a> {
    manifest: &'a Manifest,
    keys: &'a ReceiptKeys,
    findings: &'a mut Findings,
    summary: RecordSummary,
    sequence: Sequence,
    carried: Carried,
    /// The records that the cut covers, by their number and text, each with its line. They may be carried more than once.
    kept: BTreeMap<(u64, String), (u64, Record)>,
}

impl<'a> ExportReader<'a> {
    pub fn new(manifest: &'a Manifest, keys: &'a ReceiptKeys, findings: &'a mut Findings) -> io::Result<Self> {
        let (summary, carried) = (RecordSummary::for_records(manifest.records())?, Carried::default());
        let sequence = Sequence::new(manifest.after, manifest.through.seq);
        Ok(Self { manifest, keys, findings, summary, sequence, carried, kept: BTreeMap::new() })
    }

    /// Reads to the end, telling `progress` how many records it has passed.
    pub fn run(mut self, mut lines: Lines<impl BufRead>, mut progress: impl FnMut(u64)) -> io::Result<RecordSummary> {
        loop {
            let Some((line, text)) = lines.next()? else {
                let (last, expected) = (self.sequence.head().seq, self.manifest.through.seq);
                self.findings.add(lines.number(), Fault::CutShort { last, expected });
                break;
            };
            match Line::of(text) {
                Line::Trailer => {
                    self.trailer(line, text);
                    if let Some((line, _)) = lines.next()? {
                        self.findings.add(line, Fault::AfterTrailer);
                    }
                    break;
                }
                Line::Carried(record) => self.carried(line, record)?,
                Line::Header | Line::Chained => self.chained(line, text)?,
            }
            progress(self.summary.tally.records);
        }
        self.check_kept()?;
        self.sequence.finish(self.findings);
        Ok(self.summary)
    }

    fn chained(&mut self, line: u64, text: &str) -> io::Result<()> {
        let Some(record) = self.parse(line, text) else { return Ok(()) };
        let Some((body, hash)) = link::split(text) else {
            self.findings.add(line, Fault::Changed { seq: record.seq });
            return Ok(());
        };
        self.summary.tally.records += 1;
        let before = self.sequence.head();
        let follows = self.sequence.take(line, Link { seq: record.seq, hash }, &body, self.findings);
        if let Event::Checkpoint { seal, .. } = &record.event {
            self.summary.tally.checkpoints += 1;
            match self.keys.verify_seal::<Checkpoint>(Seal::Checkpoint, seal) {
                Ok(signed) if follows => self.sequence.check_signed(line, signed.through, before, self.findings),
                Ok(_) => {}
                Err(why) => self.findings.add(line, Fault::BadSeal { what: "checkpoint", why }),
            }
        }
        self.summary.add_record(line, &record, self.keys, self.findings)
    }

    fn carried(&mut self, line: u64, text: &str) -> io::Result<()> {
        self.carried.carry(text);
        let Some(record) = self.parse(line, text) else { return Ok(()) };
        let Manifest { cut, after, through, until, .. } = self.manifest;
        if cut.is_some() && KeptRecords::KINDS.contains(&record.event.kind()) {
            if record.seq <= after.seq {
                self.kept.insert((record.seq, text.to_owned()), (line, record));
                return Ok(());
            }
            // The export's own chain reaches this far, and only what is in it counts.
            if record.seq <= through.seq || until.is_none() {
                return Ok(());
            }
        }
        self.summary.add_record(line, &record, self.keys, self.findings)
    }

    fn check_kept(&mut self) -> io::Result<()> {
        let Some(sealed) = &self.manifest.cut else { return Ok(()) };
        if self.kept.keys().fold(KeptRecords::default(), |digest, (_, text)| digest.with(text)) != sealed.cut.kept {
            self.findings.add(None, Fault::KeptDiffer);
        }
        // Explanations follow their alerts. Going backwards spares the chain a question about each old, explained one.
        for (line, record) in self.kept.values().rev() {
            if !matches!(&record.event, Event::Alert { transaction, .. } if self.summary.explained.contains(transaction))
            {
                self.summary.add_record(*line, record, self.keys, self.findings)?;
            }
        }
        Ok(())
    }

    fn trailer(&mut self, line: u64, text: &str) {
        match verify_frame(text, "trailer", Seal::Trailer, self.keys) {
            Err(fault) => self.findings.add(line, fault),
            Ok(frame) if frame.manifest != *self.manifest => self.findings.add(line, Fault::OtherTrailer),
            Ok(frame) if frame.carried != Some(self.carried) => self.findings.add(line, Fault::CarriedDiffer),
            Ok(_) => {}
        }
        self.sequence.close(line, self.manifest.through, self.findings);
    }

    fn parse(&mut self, line: u64, text: &str) -> Option<Record> {
        let unreadable = |error: serde_json::Error| match text {
            "" => Fault::Unreadable("it is not UTF-8, or is too long".into()),
            _ => Fault::Unreadable(error.to_string().replace(" at line 1 ", " at ").chars().take(200).collect()),
        };
        serde_json::from_str(text).map_err(|error| self.findings.add(line, unreadable(error))).ok()
    }
}

fn verify_frame(text: &str, what: &'static str, seal: Seal, keys: &ReceiptKeys) -> Result<Frame, Fault> {
    let stated: SignedFrame = serde_json::from_str(text).map_err(|_| Fault::Misstated(what))?;
    let signed: Frame = keys.verify_seal(seal, &stated.seal).map_err(|why| Fault::BadSeal { what, why })?;
    if signed.manifest.v != Manifest::VERSION {
        return Err(Fault::Unreadable(format!("it is of version {}; upgrade Bursar", signed.manifest.v)));
    }
    if signed == stated.frame { Ok(signed) } else { Err(Fault::Misstated(what)) }
}

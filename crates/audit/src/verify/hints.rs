//! The transactions that the records name, kept on disk. Where a provider serves no logs, their receipts are read instead.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};

use alloy_primitives::B256;
use bursar_money::Network;

/// Each with its network and block, in the order of the records, which is nearly that of the blocks.
pub(super) struct Hints(BufWriter<File>);

impl Hints {
    pub fn new() -> io::Result<Self> {
        tempfile::tempfile().map(BufWriter::new).map(Self)
    }

    pub fn add(&mut self, network: Network, block: u64, transaction: B256) -> io::Result<()> {
        self.0.write_all(&serde_json::to_vec(&(network, block, transaction))?)
    }

    /// The blocks and transactions of one network.
    pub fn read(&mut self, network: Network) -> io::Result<impl Iterator<Item = io::Result<(u64, B256)>> + use<>> {
        self.0.rewind()?;
        let all = serde_json::Deserializer::from_reader(BufReader::new(self.0.get_ref().try_clone()?)).into_iter();
        Ok(all.filter_map(move |hint: Result<(Network, u64, B256), _>| match hint {
            Ok((its_network, block, transaction)) => (its_network == network).then_some(Ok((block, transaction))),
            Err(error) => Some(Err(error.into())),
        }))
    }
}

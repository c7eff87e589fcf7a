//! The kind of chain that a run has, and the providers that serve it.

use crate::random::Random;

/// Base's block time.
const BASE_BLOCK_MS: u64 = 200;

#[derive(Debug)]
pub struct ChainSetup {
    pub block_ms: u64,
    pub finality_blocks: u64,
    pub has_multicall: bool,
    /// In the order of the roles' configuration.
    pub providers: Vec<ProviderLimits>,
}

/// How a provider falls short at all times, with or without faults.
#[derive(Clone, Copy, Debug)]
pub struct ProviderLimits {
    pub refuses_logs: bool,
    /// The most blocks in one `eth_getLogs`.
    pub log_range: u64,
    /// For all processes together, counting a batch's members.
    pub calls_per_second: u64,
    /// Half of all requests reach a node that is this far behind.
    pub lag_ms: u64,
    pub has_block_receipts: bool,
    /// Whether logs have a `blockTimestamp`.
    pub has_log_timestamps: bool,
}

impl ChainSetup {
    /// A block every two seconds, final within a few, and one provider with no limits.
    pub fn quick_to_finalize(finality_blocks: u64) -> Self {
        Self { block_ms: 2000, finality_blocks, has_multicall: true, providers: vec![ProviderLimits::NONE] }
    }

    /// Every third storm is on a chain like Base, and those take the kinds of provider in turn.
    pub fn for_storm(self, seed: u64, random: &Random) -> Self {
        let has_multicall = !random.one_in(4);
        if seed % 3 != 2 {
            return Self { has_multicall, providers: vec![ProviderLimits::draw(ProviderLimits::NONE, random)], ..self };
        }
        let kinds = ProviderLimits::KINDS;
        let (round, kind) = (seed / 3 / kinds.len() as u64, (seed / 3) as usize % kinds.len());
        let mut providers = vec![ProviderLimits::draw(kinds[kind], random)];
        if round % 2 == 1 || kind == kinds.len() - 1 {
            providers.push(ProviderLimits::draw(random.pick(&kinds), random));
        }
        Self { block_ms: BASE_BLOCK_MS, finality_blocks: random.within(2000..7000), has_multicall, providers }
    }

    pub fn is_like_base(&self) -> bool {
        self.block_ms == BASE_BLOCK_MS
    }

    /// How long a block takes to become final.
    pub fn finality_ms(&self) -> u64 {
        self.finality_blocks * self.block_ms
    }
}

impl ProviderLimits {
    const NONE: Self = Self {
        refuses_logs: false,
        log_range: u64::MAX,
        calls_per_second: u64::MAX,
        lag_ms: 0,
        has_block_receipts: true,
        has_log_timestamps: true,
    };
    const KINDS: [Self; 5] = [
        Self { refuses_logs: true, ..Self::NONE },
        Self { log_range: 10, ..Self::NONE },
        Self { calls_per_second: 50, ..Self::NONE },
        Self { lag_ms: 2000, ..Self::NONE },
        Self::NONE,
    ];

    fn draw(kind: Self, random: &Random) -> Self {
        Self { has_block_receipts: !random.one_in(3), has_log_timestamps: !random.one_in(3), ..kind }
    }
}

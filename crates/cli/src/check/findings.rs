//! What `check --online` has found.

use bursar_config::Problems;

/// Each finding is under the key of the configuration that it concerns.
#[derive(Default)]
pub(super) struct Findings {
    /// What would stop `serve` from doing its work. Any of them fails the check.
    pub(super) faults: Problems,
    /// What is worth knowing, and is no fault.
    pub(super) notes: Problems,
    /// What the gas for one sale costs, in sentences.
    pub(super) gas_costs: Vec<String>,
}

impl Findings {
    /// Adds the faults that a role has found in its own section.
    pub(super) fn add_section(&mut self, section: &str, found: &Problems) {
        self.faults.within(section, |faults| found.iter().for_each(|fault| faults.add(&fault.path, &fault.message)));
    }
}

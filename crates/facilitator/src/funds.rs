//! Whether a payer's balance and allowance cover a charge.

use bursar_scheme::Instrument;

use crate::refusal::{Reason, Refusal};

/// What a payer has on chain, in the token's smallest units.
#[derive(Clone, Copy)]
pub(crate) struct Funds {
    pub(crate) balance_units: u128,
    /// `None` if the payment's instrument needs no allowance.
    pub(crate) allowance_units: Option<u128>,
}

/// How much of those funds the payer's unmined settlements will take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Promised {
    pub(crate) of_balance_units: u128,
    pub(crate) of_allowance_units: u128,
}

impl Promised {
    pub(crate) fn add(&mut self, units: u128, instrument: Instrument) {
        self.of_balance_units = self.of_balance_units.saturating_add(units);
        if instrument.needs_allowance() {
            self.of_allowance_units = self.of_allowance_units.saturating_add(units);
        }
    }
}

impl Funds {
    /// Refuses a charge that is more than what `promised` leaves.
    pub(crate) fn cover(self, charge_units: u128, promised: Promised) -> Result<(), Refusal> {
        let check = |reason: Reason, what, units: u128, promised_units| {
            let counting = if promised_units > 0 { ", counting the payments on their way" } else { "" };
            if charge_units > units.saturating_sub(promised_units) {
                return Err(reason.because(format!("the payer's {what} is less than {charge_units} units{counting}")));
            }
            Ok(())
        };
        check(Reason::InsufficientFunds, "balance", self.balance_units, promised.of_balance_units)?;
        self.allowance_units.map_or(Ok(()), |units| {
            check(Reason::AllowanceRequired, "allowance for Permit2", units, promised.of_allowance_units)
        })
    }
}

//! The limit on an allowance.

use bursar_money::{Amount, AmountError, Asset, Value};

use super::error::AllowanceError;
use crate::limits::{Limits, Payable};

/// An allowance may be worth this many days of `maxPerDay`.
const MAX_DAYS: u128 = 366;

/// An amount of a listed asset that is within the limit. Only [`Limits::bound_allowance`] makes one.
#[derive(Clone, Debug)]
pub struct BoundedAllowance {
    pub(super) asset: Asset,
    pub(super) units: u128,
}

impl Limits {
    /// Checks the amount that an operator has typed. A bare `0` needs no unit.
    pub(crate) fn bound_allowance(&self, asset: &Asset, amount: &str) -> Result<BoundedAllowance, AllowanceError> {
        let listed =
            self.assets.iter().find(|it| (it.asset.network, it.asset.address) == (asset.network, asset.address));
        let Payable { asset, per_day, .. } = listed.ok_or_else(|| AllowanceError::Asset(asset.to_string()))?;
        let max_units = units_worth(u128::from(per_day.micros) * MAX_DAYS, asset);
        let units = match amount.trim() {
            "0" => Ok(0),
            amount => amount.parse::<Amount>().and_then(|amount| amount.units_of(asset)),
        };
        match units {
            Ok(units) if units <= max_units => Ok(BoundedAllowance { asset: asset.clone(), units }),
            Err(error) if !matches!(error, AmountError::TooLarge(_)) && !means_unlimited(amount) => {
                Err(AllowanceError::Amount(error))
            }
            _ => Err(AllowanceError::TooLarge { largest: asset.show(max_units), days: MAX_DAYS }),
        }
    }
}

/// Rounds down.
fn units_worth(micros: u128, asset: &Asset) -> u128 {
    match u32::from(asset.decimals).checked_sub(Value::DECIMALS) {
        Some(finer) => micros.saturating_mul(10_u128.saturating_pow(finer)),
        None => micros / 10_u128.pow(Value::DECIMALS - u32::from(asset.decimals)),
    }
}

/// Whether text that is no amount is one of the usual ways to ask for no limit. It only chooses the error message.
fn means_unlimited(text: &str) -> bool {
    let text = text.trim().to_lowercase();
    let is_huge = text.chars().filter(char::is_ascii_digit).count() > 30;
    is_huge || ["unlimited", "max", "inf", "2^", "2**", "0xfff"].iter().any(|start| text.starts_with(start))
}

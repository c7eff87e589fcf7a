//! Seeded checks over many amounts.

use bursar_money::{Amount, Asset};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{amount, usdc};

/// Small and huge numbers are equally likely.
fn any_units(rng: &mut StdRng) -> u128 {
    rng.random::<u128>() >> rng.random_range(0..128)
}

#[test]
fn what_an_asset_shows_reads_back_as_the_same_units() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..5000 {
        let (asset, units) = (Asset { decimals: rng.random_range(0..=18), ..usdc() }, any_units(&mut rng));
        assert_eq!(amount(&asset.show(units)).units_of(&asset), Ok(units), "{}", asset.show(units));
    }
}

#[test]
fn a_payment_never_counts_for_less_than_a_limit_of_the_same_units() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..5000 {
        let (asset, units) = (Asset { decimals: rng.random_range(6..=18), ..usdc() }, any_units(&mut rng) >> 80);
        let (limit, payment) = (Amount::units(units).value_in(&[&asset]).expect("it fits"), asset.value_of(units));
        let units_per_micro = 10u128.pow(u32::from(asset.decimals) - 6);
        assert_eq!(u128::from(limit.micros), units / units_per_micro, "{units} at {}", asset.decimals);
        assert_eq!(u128::from(payment.micros), units.div_ceil(units_per_micro), "{units} at {}", asset.decimals);
    }
}

#[test]
fn any_text_is_refused_or_means_the_same_when_written_out_again() {
    let pieces = ["$", "0", "1", "500", "999999999999999999999", ".", ",", " ", "-", "e", "units", "USDC", "é", "٣"];
    let (mut rng, mut accepted) = (StdRng::seed_from_u64(3), 0);
    for _ in 0..20_000 {
        let text: String = (0..rng.random_range(1..7)).map(|_| *pieces.choose(&mut rng).expect("pieces")).collect();
        if let Ok(read) = text.parse::<Amount>() {
            assert_eq!(amount(&read.to_string()).units_of(&usdc()).ok(), read.units_of(&usdc()).ok(), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 500, "{accepted}");
}

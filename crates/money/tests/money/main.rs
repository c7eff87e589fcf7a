//! Amounts, addresses and assets, as people write them.

mod properties;

use bursar_money::*;

fn usdc() -> Asset {
    Assets::built_in().resolve(&"eip155:84532/USDC".parse().expect("a reference")).expect("built in").clone()
}

fn fine_dollar() -> Asset {
    Asset { symbol: "FINE".into(), decimals: 18, address: Address::repeat_byte(7), ..usdc() }
}

fn amount(text: &str) -> Amount {
    text.parse().expect(text)
}

#[test]
fn every_written_form_gives_exact_units() {
    for (text, units) in [
        ("$0.02", 20_000),
        ("$.5", 500_000),
        ("$ 5", 5_000_000),
        ("$1,000.50", 1_000_500_000),
        ("$1,000", 1_000_000_000),
        ("0.02 USDC", 20_000),
        ("5 usdc", 5_000_000),
        ("5USDC", 5_000_000),
        ("5\u{a0}USD", 5_000_000),
        ("1,000,000 USDC", 1_000_000_000_000),
        ("0.100000000 USDC", 100_000),
        ("20,000 units", 20_000),
        ("1 unit", 1),
    ] {
        assert_eq!(amount(text).units_of(&usdc()), Ok(units), "{text}");
        assert_eq!(amount(&amount(text).to_string()), amount(text), "{text}");
    }
}

#[test]
fn an_amount_that_could_be_misread_is_refused() {
    for text in [
        "",
        "$",
        "$.",
        "-5 USDC",
        "$-5",
        "$+5",
        "$1,50",
        "0,500 USDC",
        "1,500 USDC",
        "1.000 units",
        "1e6 units",
        "$5 USDC",
    ] {
        assert!(text.parse::<Amount>().is_err(), "{text}");
    }
}

#[test]
fn a_bare_number_is_refused_with_both_readings() {
    let message = "20000".parse::<Amount>().unwrap_err().to_string();
    assert!(message.contains("$20000") && message.contains("20000 units"), "{message}");
}

#[test]
fn a_price_is_never_rounded_or_converted() {
    assert!(matches!(amount("$0.0000001").units_of(&usdc()), Err(AmountError::TooFine(_, 6))));
    assert!(matches!(amount("5 EUR").units_of(&usdc()), Err(AmountError::OtherCurrency { .. })));
    assert!(matches!(amount(&format!("${}", u128::MAX)).units_of(&usdc()), Err(AmountError::TooLarge(_))));
}

#[test]
fn payments_round_up_and_limits_round_down() {
    let fine = fine_dollar();
    assert_eq!(fine.value_of(1).micros, 1);
    assert_eq!(fine.value_of(10u128.pow(12) + 1).micros, 2);
    assert_eq!(amount("1999999999999 units").value_in(&[&fine]).unwrap().micros, 1);
    assert_eq!(Asset { decimals: 2, ..usdc() }.value_of(3).micros, 30_000);
}

#[test]
fn a_payment_too_large_to_store_exceeds_every_limit() {
    assert!(usdc().value_of(u128::MAX).micros > Value::MAX_LIMIT_MICROS);
    assert!(matches!(amount("$1000000000001").value_in(&[&usdc()]), Err(AmountError::TooLarge(_))));
}

#[test]
fn a_limit_in_units_needs_assets_that_agree() {
    let (usdc, fine) = (usdc(), fine_dollar());
    assert!(matches!(amount("5000000 units").value_in(&[&usdc, &fine]), Err(AmountError::AmbiguousAsset(_))));
    assert_eq!(amount("5 USDC").value_in(&[&usdc, &fine]).unwrap().to_string(), "$5.00");
    assert_eq!(usdc.show(1100), "0.0011 USDC");
}

#[test]
fn an_address_is_lower_case_or_rightly_checksummed() {
    let good = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
    assert_eq!(good.parse(), Ok(ConfiguredAddress(usdc().address)));
    assert_eq!(good.to_lowercase().parse(), Ok(ConfiguredAddress(usdc().address)));
    assert_eq!(good.replace("CbD", "cbD").parse::<ConfiguredAddress>(), Err(AddressError::Checksum));
    assert_eq!(good[2..].parse::<ConfiguredAddress>(), Err(AddressError::Shape));
}

#[test]
fn a_network_has_one_spelling() {
    assert_eq!("eip155:8453".parse(), Ok(Network::new(8453)));
    for text in ["base", "eip155:08453", "eip155:+8453", "eip155:", "solana:abc"] {
        assert!(text.parse::<Network>().is_err(), "{text}");
    }
}

#[test]
fn domains_are_pinned_per_chain_and_cannot_be_redeclared() {
    let mut assets = Assets::built_in();
    assert_eq!(assets.resolve(&"eip155:8453/usdc".parse().unwrap()).unwrap().name, "USD Coin");
    assert_eq!(usdc().name, "USDC");
    let declared = DeclaredAsset {
        address: ConfiguredAddress(usdc().address),
        name: "Other".into(),
        version: "1".into(),
        decimals: 6,
        currency: Currency::USD,
    };
    assert!(matches!(assets.declare(&"eip155:84532/X".parse().unwrap(), &declared), Err(AssetError::Taken(_))));
    assets.declare(&"eip155:10/X".parse().unwrap(), &declared).unwrap();
    assert_eq!(assets.find(Network::new(10), usdc().address).unwrap().name, "Other");
}

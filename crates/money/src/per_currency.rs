//! A limit as it is written: one amount, or one for each currency.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor, value::SeqAccessDeserializer},
};

use crate::{Amount, Asset, Value};

/// `$50`, or `[$50, 40 EUR]` for assets in two currencies.
#[derive(Clone, Debug)]
pub struct PerCurrency(pub Vec<Amount>);

impl PerCurrency {
    /// The limit on each asset, in order. An asset that would have none is an error, never unlimited.
    pub fn for_each_of(&self, assets: &[&Asset]) -> Result<Vec<Value>, String> {
        let values = self.0.iter().map(|amount| amount.value_in(assets).map_err(|error| error.to_string()));
        let values: Vec<Value> = values.collect::<Result<_, _>>()?;
        let limit_on = |asset: &&Asset| {
            let currency = asset.currency;
            let mut in_its_currency = values.iter().filter(|value| value.currency == currency);
            match (in_its_currency.next(), in_its_currency.next()) {
                (Some(limit), None) => Ok(*limit),
                (Some(_), Some(_)) => Err(format!("there are two limits in {currency}; keep one")),
                (None, _) => Err(format!("{asset} has no limit; list one for each currency, with one in {currency}")),
            }
        };
        assets.iter().map(limit_on).collect()
    }
}

impl<'de> Deserialize<'de> for PerCurrency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AmountsVisitor).map(Self)
    }
}

impl JsonSchema for PerCurrency {
    fn schema_name() -> Cow<'static, str> {
        "PerCurrency".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Amount>(), generator.subschema_for::<Vec<Amount>>()] })
    }
}

struct AmountsVisitor;

impl<'de> Visitor<'de> for AmountsVisitor {
    type Value = Vec<Amount>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an amount, or a list with one for each currency")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<Amount>, E> {
        text.parse().map(|amount| vec![amount]).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<Amount>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list))
    }
}

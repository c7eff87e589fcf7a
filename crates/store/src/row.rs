//! The rows that a query returns.

use std::{any::type_name, fmt::Display, str::FromStr, sync::Arc};

use alloy_primitives::{Address, FixedBytes};

use crate::{StoreError, Value};

/// One row of a query's result.
#[derive(Clone, Debug)]
pub struct Row {
    pub(crate) names: Arc<[String]>,
    pub(crate) values: Vec<Value>,
}

impl Row {
    /// The column at a position (from 0) or with a name: `row.get(0)?`, `row.get("payer")?`.
    pub fn get<T: FromValue>(&self, column: impl Column) -> Result<T, StoreError> {
        let value = column.position(&self.names).and_then(|position| self.values.get(position));
        let value = value.ok_or_else(|| StoreError::statement(format!("the query has no column {column}")))?;
        T::from_value(value)
            .ok_or_else(|| StoreError::corrupt(format!("column {column} is not a {}", type_name::<T>())))
    }

    /// A text column, parsed with `FromStr`.
    pub fn parsed<T: FromStr<Err: Display>>(&self, column: impl Column) -> Result<T, StoreError> {
        self.get::<String>(column)?.parse().map_err(StoreError::corrupt)
    }
}

/// A position or a name.
pub trait Column: Display {
    /// Where it is among the columns of a result.
    fn position(&self, names: &[String]) -> Option<usize>;
}

impl Column for usize {
    fn position(&self, _: &[String]) -> Option<usize> {
        Some(*self)
    }
}

impl Column for &str {
    fn position(&self, names: &[String]) -> Option<usize> {
        names.iter().position(|name| name == self)
    }
}

/// A type that a column can be read as.
pub trait FromValue: Sized {
    /// `None` if the value is of another kind, or out of range.
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! from_value {
    ($pattern:pat => $convert:expr, $($type:ty),+) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                let $pattern = value else { return None };
                $convert
            }
        }
    )+};
}

from_value!(Value::Integer(number) => Self::try_from(*number).ok(), i64, u64, i32, u32, usize);
from_value!(Value::Integer(flag @ (0 | 1)) => Some(*flag == 1), bool);
from_value!(Value::Text(text) => text.parse().ok(), String, u128);
from_value!(Value::Bytes(bytes) => Some(bytes.clone()), Vec<u8>);
from_value!(Value::Bytes(bytes) => Some(Self::copy_from_slice(bytes)), bytes::Bytes);
from_value!(Value::Bytes(bytes) => bytes.as_slice().try_into().ok(), Address);

impl<const N: usize> FromValue for [u8; N] {
    fn from_value(value: &Value) -> Option<Self> {
        let Value::Bytes(bytes) = value else { return None };
        bytes.as_slice().try_into().ok()
    }
}

impl<const N: usize> FromValue for FixedBytes<N> {
    fn from_value(value: &Value) -> Option<Self> {
        FromValue::from_value(value).map(Self)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null(_) => Some(None),
            present => T::from_value(present).map(Some),
        }
    }
}

//! The parameters of a statement.

use alloy_primitives::{Address, FixedBytes};

/// The parameters of a statement: `params![id, name, None::<i64>]`. Each is borrowed, and is a [`Param`].
#[macro_export]
macro_rules! params {
    ($($param:expr),* $(,)?) => { [$($crate::Param::to_value(&$param)),*] };
}

/// A parameter, or one column of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// SQL's `NULL`. It has a kind because PostgreSQL cannot infer one in `$1 IS NULL`.
    Null(Kind),
    /// Wide enough for any `i64` or `u64`. One that does not fit a `BIGINT` fails its statement.
    Integer(i128),
    /// Any string.
    Text(String),
    /// Any bytes.
    Bytes(Vec<u8>),
}

/// The three kinds of column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `BIGINT`.
    Integer,
    /// `{text}`.
    Text,
    /// `{bytes}`.
    Bytes,
}

/// A type that can be a statement's parameter.
pub trait Param {
    /// The kind of column that holds it.
    const KIND: Kind;

    /// What is stored.
    fn to_value(&self) -> Value;
}

macro_rules! param {
    ($kind:ident, $convert:expr, $($type:ty),+) => {$(
        impl Param for $type {
            const KIND: Kind = Kind::$kind;

            fn to_value(&self) -> Value {
                Value::$kind($convert(self))
            }
        }
    )+};
}

param!(Integer, |number: &Self| i128::from(*number), i64, u64, i32, u32, bool);
param!(Integer, |count: &Self| *count as i128, usize);
param!(Text, ToString::to_string, str, String, u128);
param!(Bytes, |bytes: &Self| bytes.to_vec(), [u8], Vec<u8>, bytes::Bytes, Address);

impl<const N: usize> Param for [u8; N] {
    const KIND: Kind = Kind::Bytes;

    fn to_value(&self) -> Value {
        Value::Bytes(self.to_vec())
    }
}

impl<const N: usize> Param for FixedBytes<N> {
    const KIND: Kind = Kind::Bytes;

    fn to_value(&self) -> Value {
        self.0.to_value()
    }
}

impl<T: Param> Param for Option<T> {
    const KIND: Kind = T::KIND;

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null(T::KIND), T::to_value)
    }
}

impl<T: Param + ?Sized> Param for &T {
    const KIND: Kind = T::KIND;

    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

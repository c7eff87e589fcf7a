//! Values in PostgreSQL's binary format.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::{Kind, Value};

type BoxError = Box<dyn Error + Send + Sync>;

pub(super) fn type_of(value: &Value) -> Type {
    match value {
        Value::Integer(_) | Value::Null(Kind::Integer) => Type::INT8,
        Value::Text(_) | Value::Null(Kind::Text) => Type::TEXT,
        Value::Bytes(_) | Value::Null(Kind::Bytes) => Type::BYTEA,
    }
}

impl ToSql for Value {
    fn to_sql(&self, column: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match self {
            Self::Null(_) => Ok(IsNull::Yes),
            Self::Integer(number) => i64::try_from(*number)?.to_sql_checked(column, out),
            Self::Text(text) => escape(text).to_sql_checked(column, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(column, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(column: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(match *column {
            Type::INT8 => Self::Integer(i64::from_sql(column, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(column, raw)?.into()),
            Type::BOOL => Self::Integer(bool::from_sql(column, raw)?.into()),
            Type::TEXT => Self::Text(unescape(FromSql::from_sql(column, raw)?)),
            Type::BYTEA => Self::Bytes(raw.to_vec()),
            _ => return Err(format!("cast this {column} to BIGINT or TEXT").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxError> {
        Ok(Self::Null(Kind::Bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// PostgreSQL's text cannot hold NUL, which an agent's or a vendor's strings can. This keeps equality and order.
fn escape(text: &str) -> String {
    text.replace('\x01', "\x01\x02").replace('\0', "\x01\x01")
}

fn unescape(text: &str) -> String {
    text.replace("\x01\x01", "\0").replace("\x01\x02", "\x01")
}

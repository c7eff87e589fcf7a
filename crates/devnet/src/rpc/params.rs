//! A request's positional parameters.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::RpcError;

#[derive(Clone, Copy)]
pub(super) struct Params<'a>(pub(super) &'a Value);

impl Params<'_> {
    /// A parameter that is left out reads as null.
    pub(super) fn get<T: DeserializeOwned>(self, position: usize) -> Result<T, RpcError> {
        T::deserialize(&self.0[position])
            .map_err(|error| RpcError::new(-32602, format!("parameter {position}: {error}")))
    }
}

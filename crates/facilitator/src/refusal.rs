//! Why a payment is not verified or settled.

use std::fmt::Display;

use axum::http::StatusCode;
use bursar_chain::ChainError;
use bursar_scheme::Instrument;
use bursar_screening::Denial;
use bursar_store::{Obstacle, StoreError};
use bursar_wire::x402::Objection;

/// A reason for programs, and a sentence for people.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

/// Spelled as in the x402 specification, and where that has no word, as in the official SDKs.
///
/// The checks give the reasons of EIP-3009, and [`Reason::for_instrument`] turns them into Permit2's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Reason {
    InvalidPayload,
    #[strum(serialize = "invalid_x402_version")]
    InvalidVersion,
    UnsupportedScheme,
    InvalidNetwork,
    InvalidPaymentRequirements,
    #[strum(serialize = "invalid_exact_evm_payload_recipient_mismatch")]
    RecipientMismatch,
    #[strum(serialize = "invalid_exact_evm_payload_authorization_value_mismatch")]
    ValueMismatch,
    #[strum(serialize = "invalid_exact_evm_payload_authorization_valid_after")]
    NotYetValid,
    #[strum(serialize = "invalid_exact_evm_payload_authorization_valid_before")]
    Expired,
    #[strum(serialize = "invalid_exact_evm_payload_signature")]
    BadSignature,
    #[strum(serialize = "eip6492_factory_not_allowed")]
    FactoryNotAllowed,
    #[strum(serialize = "invalid_exact_evm_nonce_already_used")]
    NonceUsed,
    InsufficientFunds,
    #[strum(serialize = "invalid_exact_evm_transaction_simulation_failed")]
    SimulationFailed,
    InvalidTransactionState,
    SettlementPending,
    UnsupportedPayloadType,
    #[strum(serialize = "invalid_upto_evm_scheme")]
    UptoSchemeMismatch,
    #[strum(serialize = "invalid_upto_evm_network_mismatch")]
    UptoNetworkMismatch,
    #[strum(serialize = "upto_facilitator_mismatch")]
    FacilitatorMismatch,
    #[strum(serialize = "invalid_upto_evm_payload_settlement_exceeds_amount")]
    ChargeOverMaximum,
    #[strum(serialize = "invalid_permit2_spender")]
    UnknownSpender,
    #[strum(serialize = "permit2_token_mismatch")]
    TokenMismatch,
    #[strum(serialize = "permit2_proxy_not_deployed")]
    ProxyNotDeployed,
    #[strum(serialize = "permit2_allowance_required")]
    AllowanceRequired,
    #[strum(serialize = "invalid_permit2_recipient_mismatch")]
    Permit2RecipientMismatch,
    #[strum(serialize = "permit2_amount_mismatch")]
    Permit2ValueMismatch,
    #[strum(serialize = "permit2_not_yet_valid")]
    Permit2NotYetValid,
    #[strum(serialize = "permit2_deadline_expired")]
    Permit2Expired,
    #[strum(serialize = "invalid_permit2_signature")]
    Permit2BadSignature,
    #[strum(serialize = "permit2_invalid_nonce")]
    Permit2NonceUsed,
    #[strum(serialize = "permit2_insufficient_balance")]
    Permit2InsufficientFunds,
    #[strum(serialize = "permit2_simulation_failed")]
    Permit2SimulationFailed,
    /// The fault is on this side, and says nothing about the payment. Each endpoint has its own word for it.
    Unavailable,
}

impl Reason {
    pub(crate) fn because(self, message: impl Display) -> Refusal {
        Refusal { reason: self, message: message.to_string() }
    }

    /// For a request that the limit `setting` refuses. A paywall knows these words, and does not stop its sales for them.
    pub(crate) fn at_limit(self, setting: &str, cause: impl Display) -> Refusal {
        self.because(format!("{}{setting}` is reached, and {cause}", Objection::LIMIT_PREFIX))
    }

    /// The same reason, as the official SDKs spell it for a payment by `instrument`.
    pub(crate) fn for_instrument(self, instrument: Instrument) -> Self {
        match self {
            _ if !instrument.needs_allowance() => self,
            Self::RecipientMismatch => Self::Permit2RecipientMismatch,
            Self::ValueMismatch => Self::Permit2ValueMismatch,
            Self::NotYetValid => Self::Permit2NotYetValid,
            Self::Expired => Self::Permit2Expired,
            Self::BadSignature => Self::Permit2BadSignature,
            Self::NonceUsed => Self::Permit2NonceUsed,
            Self::InsufficientFunds => Self::Permit2InsufficientFunds,
            Self::SimulationFailed => Self::Permit2SimulationFailed,
            _ => self,
        }
    }

    /// A verdict on a payment is a successful answer, as the official clients expect.
    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::InvalidPayload => StatusCode::BAD_REQUEST,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        }
    }
}

impl From<ChainError> for Refusal {
    fn from(error: ChainError) -> Self {
        Reason::Unavailable.because(error)
    }
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        Reason::Unavailable.because(format!("the facilitator takes no new payments: {obstacle}"))
    }
}

/// What the chain has shown of a payer's funds or nonce is a verdict, as it would be with no limit.
impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let reason = match denial {
            Denial::Balance => Reason::InsufficientFunds,
            Denial::Allowance => Reason::AllowanceRequired,
            Denial::Nonce => Reason::NonceUsed,
            Denial::Signature | Denial::Copy(_) | Denial::Payer(_) | Denial::Group(_) => Reason::Unavailable,
        };
        reason.at_limit("failedPayments", denial)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        // The database's error can name hosts and paths, so it goes only to the log.
        tracing::error!(%error, "the facilitator cannot use its journal");
        Reason::Unavailable.because("the facilitator's database is unavailable; send the same request again")
    }
}

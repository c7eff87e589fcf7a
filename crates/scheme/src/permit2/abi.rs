//! The interfaces of Permit2, of the proxies, and of a token's allowances.
#![allow(missing_docs, clippy::too_many_arguments)]

use alloy_primitives::{Address, address};

/// Where Permit2 is, on every chain that has it.
pub const ADDRESS: Address = address!("0x000000000022D473030F116dDEE9F6B43aC78BA3");

alloy_sol_types::sol! {
    struct TokenPermissions { address token; uint256 amount; }
    struct PermitTransferFrom { TokenPermissions permitted; uint256 nonce; uint256 deadline; }
    /// An EIP-2612 permit that is submitted together with a settlement.
    struct TokenPermit { uint256 value; uint256 deadline; bytes32 r; bytes32 s; uint8 v; }

    function nonceBitmap(address owner, uint256 word) returns (uint256);

    interface Exact {
        struct Witness { address to; uint256 validAfter; }

        function settle(PermitTransferFrom permit, address owner, Witness witness, bytes signature);
        function settleWithPermit(
            TokenPermit allowance, PermitTransferFrom permit, address owner, Witness witness, bytes signature
        );
    }

    interface Upto {
        struct Witness { address to; address facilitator; uint256 validAfter; }

        function settle(PermitTransferFrom permit, uint256 amount, address owner, Witness witness, bytes signature);
        function settleWithPermit(
            TokenPermit allowance, PermitTransferFrom permit, uint256 amount, address owner, Witness witness,
            bytes signature
        );
    }

    interface Token {
        function allowance(address owner, address spender) returns (uint256);
        function nonces(address owner) returns (uint256);
        function permit(address owner, address spender, uint256 value, uint256 deadline, uint8 v, bytes32 r, bytes32 s);
    }
}

// EIP-712 hashes the names of types, and both proxies use the same names. So each message has a module of its own.

pub(super) mod exact_message {
    alloy_sol_types::sol! {
        struct TokenPermissions { address token; uint256 amount; }
        struct Witness { address to; uint256 validAfter; }
        struct PermitWitnessTransferFrom {
            TokenPermissions permitted; address spender; uint256 nonce; uint256 deadline; Witness witness;
        }
    }
}

pub(super) mod upto_message {
    alloy_sol_types::sol! {
        struct TokenPermissions { address token; uint256 amount; }
        struct Witness { address to; address facilitator; uint256 validAfter; }
        struct PermitWitnessTransferFrom {
            TokenPermissions permitted; address spender; uint256 nonce; uint256 deadline; Witness witness;
        }
    }
}

pub(super) mod allowance_message {
    alloy_sol_types::sol! {
        struct Permit { address owner; address spender; uint256 value; uint256 nonce; uint256 deadline; }
    }
}

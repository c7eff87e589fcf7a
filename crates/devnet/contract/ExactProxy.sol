// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {PermitTransferFrom} from "./Permit2.sol";
import {Proxy} from "./Proxy.sol";

/// Stands in for x402's proxy for `exact`. The payer has fixed both payee and amount, so anyone may settle.
contract ExactProxy is Proxy {
    bytes32 public constant WITNESS_TYPEHASH = keccak256("Witness(address to,uint256 validAfter)");
    string public constant WITNESS_TYPE_STRING =
        "Witness witness)TokenPermissions(address token,uint256 amount)Witness(address to,uint256 validAfter)";

    struct Witness {
        address to;
        uint256 validAfter;
    }

    function settle(
        PermitTransferFrom calldata permit, address owner, Witness calldata witness, bytes calldata signature
    ) external alone {
        pay(permit, owner, witness, signature);
        emit Settled();
    }

    function settleWithPermit(
        EIP2612Permit calldata permit2612, PermitTransferFrom calldata permit, address owner,
        Witness calldata witness, bytes calldata signature
    ) external alone {
        relay(permit2612, permit.permitted, owner);
        pay(permit, owner, witness, signature);
        emit SettledWithPermit();
    }

    function pay(
        PermitTransferFrom calldata permit, address owner, Witness calldata witness, bytes calldata signature
    ) private {
        PERMIT2.permitWitnessTransferFrom(
            permit, checked(owner, witness.to, permit.permitted.amount, witness.validAfter), owner,
            keccak256(abi.encode(WITNESS_TYPEHASH, witness)), WITNESS_TYPE_STRING, signature
        );
    }
}

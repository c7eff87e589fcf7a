// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {PermitTransferFrom} from "./Permit2.sol";
import {Proxy} from "./Proxy.sol";

/// Stands in for x402's proxy for `upto`. The caller picks the amount, so the payer names who may call.
contract UptoProxy is Proxy {
    bytes32 public constant WITNESS_TYPEHASH = keccak256("Witness(address to,address facilitator,uint256 validAfter)");
    string public constant WITNESS_TYPE_STRING =
        "Witness witness)TokenPermissions(address token,uint256 amount)Witness(address to,address facilitator,uint256 validAfter)";

    struct Witness {
        address to;
        address facilitator;
        uint256 validAfter;
    }

    error AmountExceedsPermitted();
    error UnauthorizedFacilitator();

    function settle(
        PermitTransferFrom calldata permit, uint256 amount, address owner, Witness calldata witness,
        bytes calldata signature
    ) external alone {
        admit(amount, permit.permitted.amount, witness.facilitator);
        pay(permit, amount, owner, witness, signature);
        emit Settled();
    }

    /// The permit is for the ceiling, so what is not charged stays behind as an allowance.
    function settleWithPermit(
        EIP2612Permit calldata permit2612, PermitTransferFrom calldata permit, uint256 amount, address owner,
        Witness calldata witness, bytes calldata signature
    ) external alone {
        admit(amount, permit.permitted.amount, witness.facilitator);
        relay(permit2612, permit.permitted, owner);
        pay(permit, amount, owner, witness, signature);
        emit SettledWithPermit();
    }

    function admit(uint256 amount, uint256 ceiling, address facilitator) private view {
        require(amount <= ceiling, AmountExceedsPermitted());
        require(msg.sender == facilitator, UnauthorizedFacilitator());
    }

    function pay(
        PermitTransferFrom calldata permit, uint256 amount, address owner, Witness calldata witness,
        bytes calldata signature
    ) private {
        PERMIT2.permitWitnessTransferFrom(
            permit, checked(owner, witness.to, amount, witness.validAfter), owner,
            keccak256(abi.encode(WITNESS_TYPEHASH, witness)), WITNESS_TYPE_STRING, signature
        );
    }
}

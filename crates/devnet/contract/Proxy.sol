// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Permit2, SignatureTransferDetails, TokenPermissions} from "./Permit2.sol";

interface ERC2612 {
    function permit(address owner, address spender, uint256 value, uint256 deadline, uint8 v, bytes32 r, bytes32 s)
        external;
}

/// What x402's two proxies share. Payers name a proxy as their spender, and it pays only the payee in their witness.
abstract contract Proxy {
    /// A constant, since code that is placed at genesis has no constructor to set it.
    Permit2 public constant PERMIT2 = Permit2(0x000000000022D473030F116dDEE9F6B43aC78BA3);

    /// v comes last here, and first in the token's permit.
    struct EIP2612Permit {
        uint256 value;
        uint256 deadline;
        bytes32 r;
        bytes32 s;
        uint8 v;
    }

    bool private transient busy;

    event Settled();
    event SettledWithPermit();
    event EIP2612PermitFailedWithReason(address indexed token, address indexed owner, string reason);
    event EIP2612PermitFailedWithPanic(address indexed token, address indexed owner, uint256 errorCode);
    event EIP2612PermitFailedWithData(address indexed token, address indexed owner, bytes data);

    error InvalidAmount();
    error InvalidOwner();
    error InvalidDestination();
    error PaymentTooEarly();
    error Permit2612AmountMismatch();
    error ReentrancyGuardReentrantCall();
    /// Never raised: it belongs to the real constructor, and is here so that the ABIs agree.
    error InvalidPermit2Address();

    /// The payer names the token, so its code may call back.
    modifier alone() {
        require(!busy, ReentrancyGuardReentrantCall());
        busy = true;
        _;
        busy = false;
    }

    /// Anyone may have relayed the permit first, so a refusal is only logged and the transfer decides.
    function relay(EIP2612Permit calldata approval, TokenPermissions calldata permitted, address owner) internal {
        require(approval.value == permitted.amount, Permit2612AmountMismatch());
        try ERC2612(permitted.token).permit(
            owner, address(PERMIT2), approval.value, approval.deadline, approval.v, approval.r, approval.s
        ) {} catch Error(string memory said) {
            emit EIP2612PermitFailedWithReason(permitted.token, owner, said);
        } catch Panic(uint256 code) {
            emit EIP2612PermitFailedWithPanic(permitted.token, owner, code);
        } catch (bytes memory raw) {
            emit EIP2612PermitFailedWithData(permitted.token, owner, raw);
        }
    }

    /// The checks that Permit2 does not make.
    function checked(address owner, address to, uint256 amount, uint256 validAfter)
        internal view returns (SignatureTransferDetails memory)
    {
        require(amount > 0, InvalidAmount());
        require(owner != address(0), InvalidOwner());
        require(to != address(0), InvalidDestination());
        // Unlike in EIP-3009, validAfter's own second already counts.
        require(block.timestamp >= validAfter, PaymentTooEarly());
        return SignatureTransferDetails(to, amount);
    }
}

// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// Stands in for Multicall3, of which Bursar calls one function and x402's SDK another.
contract Multicall {
    struct Step {
        address target;
        bool mayFail;
        bytes input;
    }

    struct Call {
        address target;
        bytes input;
    }

    struct Outcome {
        bool succeeded;
        bytes output;
    }

    function aggregate3(Step[] calldata steps) external payable returns (Outcome[] memory outcomes) {
        outcomes = new Outcome[](steps.length);
        for (uint256 i; i < steps.length; i++) {
            (outcomes[i].succeeded, outcomes[i].output) = steps[i].target.call(steps[i].input);
            require(outcomes[i].succeeded || steps[i].mayFail, "Multicall3: call failed");
        }
    }

    /// Without this, the official facilitator cannot tell that a payment failed for want of an allowance.
    function tryAggregate(bool strict, Call[] calldata calls) external payable returns (Outcome[] memory outcomes) {
        outcomes = new Outcome[](calls.length);
        for (uint256 i; i < calls.length; i++) {
            (outcomes[i].succeeded, outcomes[i].output) = calls[i].target.call(calls[i].input);
            require(outcomes[i].succeeded || !strict, "Multicall3: call failed");
        }
    }
}

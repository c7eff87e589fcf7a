// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// Stands in for the OP stack's GasPriceOracle, with one price for every byte.
contract FeeOracle {
    /// The node writes this slot, and charges each transaction by it.
    uint256 private weiPerByte;

    /// A signature adds 68 bytes.
    function getL1Fee(bytes calldata unsignedTransaction) external view returns (uint256) {
        return (unsignedTransaction.length + 68) * weiPerByte;
    }
}

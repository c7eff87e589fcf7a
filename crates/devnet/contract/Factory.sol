// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// The smallest ERC-1271 payer: it stands behind whatever its owner signs.
/// Bytes after the first 65 are ignored, so that it can stand in for wallets whose signatures are longer.
contract Wallet {
    address private immutable owner;

    constructor(address signer) {
        owner = signer;
    }

    function isValidSignature(bytes32 digest, bytes calldata signature) external view returns (bytes4) {
        address signer = ecrecover(digest, uint8(signature[64]), bytes32(signature[:32]), bytes32(signature[32:64]));
        return signer == owner ? this.isValidSignature.selector : bytes4(0);
    }
}

/// Makes each owner's wallet at an address that is known beforehand, as ERC-6492 expects.
contract Factory {
    /// Asked again, it gives the wallet that exists, as ERC-4337 requires of factories.
    function deploy(address owner) external returns (address wallet) {
        bytes32 codeHash = keccak256(abi.encodePacked(type(Wallet).creationCode, abi.encode(owner)));
        wallet = address(uint160(uint256(keccak256(abi.encodePacked(hex"ff", address(this), bytes32(0), codeHash)))));
        if (wallet.code.length == 0) new Wallet{salt: 0}(owner);
    }
}

// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

struct TokenPermissions {
    address token;
    uint256 amount;
}

/// What the owner signs, less the spender, who is whoever calls.
struct PermitTransferFrom {
    TokenPermissions permitted;
    uint256 nonce;
    uint256 deadline;
}

/// What the spender chooses. Only a witness can bind it.
struct SignatureTransferDetails {
    address to;
    uint256 requestedAmount;
}

interface ERC1271 {
    function isValidSignature(bytes32 digest, bytes calldata signature) external view returns (bytes4);
}

/// Stands in for Permit2, of which x402 uses signed transfers of one token. Batches and allowances are left out.
contract Permit2 {
    bytes32 private constant DOMAIN_TYPEHASH =
        keccak256("EIP712Domain(string name,uint256 chainId,address verifyingContract)");
    bytes32 private constant PERMISSIONS_TYPEHASH = keccak256("TokenPermissions(address token,uint256 amount)");
    bytes32 private constant PLAIN_TYPEHASH = keccak256(
        "PermitTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,uint256 deadline)TokenPermissions(address token,uint256 amount)"
    );
    /// The spender supplies the rest, since only it knows the witness's type.
    string private constant WITNESSED_TYPE_START =
        "PermitWitnessTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,uint256 deadline,";

    /// Nonce n is bit n % 256 of word n / 256.
    mapping(address owner => mapping(uint256 word => uint256)) public nonceBitmap;

    event UnorderedNonceInvalidation(address indexed owner, uint256 word, uint256 mask);

    error SignatureExpired(uint256 signatureDeadline);
    error InvalidAmount(uint256 maxAmount);
    error InvalidNonce();
    error InvalidSignatureLength();
    error InvalidSignature();
    error InvalidSigner();
    error InvalidContractSignature();

    function permitTransferFrom(
        PermitTransferFrom calldata permit, SignatureTransferDetails calldata transferDetails, address owner,
        bytes calldata signature
    ) external {
        redeem(permit, transferDetails, owner, keccak256(encode(PLAIN_TYPEHASH, permit)), signature);
    }

    function permitWitnessTransferFrom(
        PermitTransferFrom calldata permit, SignatureTransferDetails calldata transferDetails, address owner,
        bytes32 witness, string calldata witnessTypeString, bytes calldata signature
    ) external {
        bytes32 typehash = keccak256(bytes(string.concat(WITNESSED_TYPE_START, witnessTypeString)));
        redeem(permit, transferDetails, owner, keccak256(bytes.concat(encode(typehash, permit), witness)), signature);
    }

    function invalidateUnorderedNonces(uint256 word, uint256 mask) external {
        nonceBitmap[msg.sender][word] |= mask;
        emit UnorderedNonceInvalidation(msg.sender, word, mask);
    }

    function DOMAIN_SEPARATOR() public view returns (bytes32) {
        return keccak256(abi.encode(DOMAIN_TYPEHASH, keccak256("Permit2"), block.chainid, address(this)));
    }

    function encode(bytes32 typehash, PermitTransferFrom calldata permit) private view returns (bytes memory) {
        bytes32 permitted = keccak256(abi.encode(PERMISSIONS_TYPEHASH, permit.permitted));
        return abi.encode(typehash, permitted, msg.sender, permit.nonce, permit.deadline);
    }

    function redeem(
        PermitTransferFrom calldata permit, SignatureTransferDetails calldata wanted, address owner,
        bytes32 structHash, bytes calldata signature
    ) private {
        // Unlike EIP-3009's validBefore, the deadline's own second still counts.
        require(block.timestamp <= permit.deadline, SignatureExpired(permit.deadline));
        require(wanted.requestedAmount <= permit.permitted.amount, InvalidAmount(permit.permitted.amount));
        spend(owner, permit.nonce);
        authenticate(owner, keccak256(abi.encodePacked(hex"1901", DOMAIN_SEPARATOR(), structHash)), signature);
        move(permit.permitted.token, owner, wanted.to, wanted.requestedAmount);
    }

    function spend(address owner, uint256 nonce) private {
        uint256 used = nonceBitmap[owner][nonce / 256];
        uint256 mask = 1 << (nonce % 256);
        require(used & mask == 0, InvalidNonce());
        nonceBitmap[owner][nonce / 256] = used | mask;
    }

    /// Looser than USDC, as Permit2 is: a high s passes, and so does the short form of ERC-2098.
    function authenticate(address owner, bytes32 digest, bytes calldata signature) private view {
        if (owner.code.length > 0) {
            bytes4 said = ERC1271(owner).isValidSignature(digest, signature);
            require(said == ERC1271.isValidSignature.selector, InvalidContractSignature());
            return;
        }
        bool short = signature.length == 64;
        require(short || signature.length == 65, InvalidSignatureLength());
        bytes32 s = bytes32(signature[32:64]);
        // The short form keeps v in the top bit of s.
        uint8 v = short ? 27 + uint8(signature[32] >> 7) : uint8(signature[64]);
        address recovered = ecrecover(digest, v, bytes32(signature[:32]), short ? s << 1 >> 1 : s);
        require(recovered != address(0), InvalidSignature());
        require(recovered == owner, InvalidSigner());
    }

    /// As in Permit2, the token's reason is lost, and silence is success even from an address with no code.
    function move(address token, address from, address to, uint256 value) private {
        (bool ran, bytes memory said) =
            token.call(abi.encodeWithSignature("transferFrom(address,address,uint256)", from, to, value));
        bool agreed = said.length == 0 || (said.length >= 32 && uint256(bytes32(said)) == 1);
        require(ran && agreed, "TRANSFER_FROM_FAILED");
    }
}

-- One sign-in for each target. `sealed` opens only with the key, and only for this target, URL and issuer.
CREATE TABLE credentials_sign_ins (
    target       {text}  NOT NULL,
    -- A digest, since a URL may hold a key.
    url_digest   {bytes} NOT NULL,
    issuer       {text}  NOT NULL,
    sealed       {bytes} NOT NULL,
    -- Until then one gateway is refreshing it, and no other may.
    lease_end_ms BIGINT  NOT NULL,
    -- What the issuer said when it would refresh it no more.
    ended        {text},
    PRIMARY KEY (target, url_digest)
);

-- Every payment that the signer has agreed to sign.
CREATE TABLE signer_payments (
    receipt_id       {text} PRIMARY KEY,
    canonical_digest {bytes} NOT NULL,
    recorded_at      BIGINT NOT NULL,
    network          {text} NOT NULL,
    asset            {bytes} NOT NULL,
    payer            {bytes} NOT NULL,
    pay_to           {bytes} NOT NULL,
    amount_units     {text} NOT NULL,
    valid_before     BIGINT NOT NULL,
    -- Only a device's is kept. Any other can be made again from its grant.
    signature        {bytes}
) {clustered};

-- What those payments add up to, for each UTC day since 1970.
CREATE TABLE signer_days (
    day      BIGINT NOT NULL,
    currency {text} NOT NULL,
    micros   BIGINT NOT NULL,
    PRIMARY KEY (day, currency)
) {clustered};

-- One row, written to learn whether a database that failed a write takes them again.
CREATE TABLE signer_probe (writes BIGINT NOT NULL);
INSERT INTO signer_probe VALUES (0);

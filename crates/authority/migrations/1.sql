-- Times are Unix seconds. Sums are millionths of a currency, unless they are named units.

-- One token in one paying account.
CREATE TABLE authority_wallets (
    id                 {serial},
    network            {text}  NOT NULL,
    asset              {bytes} NOT NULL,
    payer              {bytes} NOT NULL,
    watched_since      BIGINT  NOT NULL,
    held_units         {text}  NOT NULL,
    -- The last block whose logs have been read.
    cursor_number      BIGINT,
    cursor_hash        {bytes},
    -- The balance at the configured finality, and at the newest block, whose time is balance_at.
    final_units        {text},
    latest_units       {text},
    balance_at         BIGINT,
    UNIQUE (network, asset, payer)
);

-- One decision, denials too. The id is the receipt's, and sorts by time.
CREATE TABLE authority_payments (
    id                 {text}  PRIMARY KEY,
    state              {text}  NOT NULL,
    decided_at         BIGINT  NOT NULL,
    agent              {text}  NOT NULL,
    target             {text}  NOT NULL,
    tool               {text}  NOT NULL,
    task               {text},
    action             {text}  NOT NULL,
    policy_version     {text}  NOT NULL,
    rule               {text},
    -- Denials only.
    code               {text},
    reason             {text},
    -- Permits only: the reservation,
    wallet             BIGINT,
    nonce              {bytes},
    currency           {text},
    micros             BIGINT,
    charges            {text},
    -- what a retry needs,
    ceiling_units      {text},
    echo               {text},
    retry_key          {bytes},
    has_key            BIGINT,
    joinable_at        BIGINT,
    attempts           {text},
    -- and what the chain shows. due_at is when, by the chain's clock, to read a held payment's state.
    due_at             BIGINT,
    transaction_hash   {bytes},
    block_number       BIGINT,
    block_hash         {bytes},
    resolved_at        BIGINT
);
CREATE UNIQUE INDEX authority_payments_by_nonce ON authority_payments (nonce) WHERE nonce IS NOT NULL;
CREATE INDEX authority_payments_joinable ON authority_payments (retry_key, joinable_at) WHERE joinable_at IS NOT NULL;
CREATE INDEX authority_payments_due ON authority_payments (wallet, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX authority_payments_by_block ON authority_payments (wallet, block_number) WHERE block_number IS NOT NULL;

-- One key of one budget. held and settled are the sums of its slices from `since` on.
CREATE TABLE authority_totals (
    id                 {bytes} PRIMARY KEY,
    budget             {text}  NOT NULL,
    budget_key         {text}  NOT NULL,
    currency           {text}  NOT NULL,
    since              BIGINT  NOT NULL,
    held               BIGINT  NOT NULL CHECK (held >= 0),
    settled            BIGINT  NOT NULL CHECK (settled >= 0),
    last_reserved_at   BIGINT  NOT NULL
) {clustered};

-- What was reserved against a total in one second.
CREATE TABLE authority_slices (
    total              {bytes} NOT NULL,
    reserved_at        BIGINT  NOT NULL,
    held               BIGINT  NOT NULL,
    settled            BIGINT  NOT NULL,
    PRIMARY KEY (total, reserved_at)
) {clustered};

-- Money that left a wallet otherwise than the ledger expected.
CREATE TABLE authority_alerts (
    id                 {serial},
    -- Names the event, so that reading a block twice raises it once.
    event              {text}  NOT NULL UNIQUE,
    kind               {text}  NOT NULL,
    raised_at          BIGINT  NOT NULL,
    wallet             BIGINT  NOT NULL,
    transaction_hash   {bytes} NOT NULL,
    block_number       BIGINT  NOT NULL,
    pay_to             {bytes},
    amount_units       {text},
    receipt            {text}
);

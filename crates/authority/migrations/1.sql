-- Times are Unix seconds. Sums are millionths of a currency, unless they are named units.

-- One token in one paying account.
CREATE TABLE authority_wallets (
    id                 {serial},
    network            {text}  NOT NULL,
    asset              {bytes} NOT NULL,
    payer              {bytes} NOT NULL,
    watched_since      BIGINT  NOT NULL,
    held_units         {text}  NOT NULL,
    -- The logs of the blocks after first_block have been read, up to the cursor. read_at is the last head's time.
    first_block        BIGINT,
    read_at            BIGINT,
    cursor_number      BIGINT,
    cursor_hash        {bytes},
    -- The balance at the configured finality, and at the newest block, whose time is balance_at.
    final_units        {text},
    latest_units       {text},
    balance_at         BIGINT,
    -- What has been booked in less what has been booked out, and what the balance last was beyond that. Both are signed.
    net_units          {text}  NOT NULL,
    gap_units          {text},
    -- Whether people have been told that it is low.
    is_low             BIGINT  NOT NULL,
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
    approval           {text},
    -- For searches: a tag is 64 bits of a name's hash.
    trace              {bytes},
    agent_tag          BIGINT  NOT NULL,
    target_tag         BIGINT  NOT NULL,
    tool_tag           BIGINT  NOT NULL,
    task_tag           BIGINT,
    -- Denials only.
    code               {text},
    reason             {text},
    -- Permits only: the reservation,
    wallet             BIGINT,
    nonce              {bytes},
    amount_units       {text},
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
    resolved_at        BIGINT,
    is_mismatched      BIGINT
);
CREATE UNIQUE INDEX authority_payments_by_nonce ON authority_payments (nonce) WHERE nonce IS NOT NULL;
CREATE INDEX authority_payments_joinable ON authority_payments (retry_key, joinable_at) WHERE joinable_at IS NOT NULL;
CREATE INDEX authority_payments_due ON authority_payments (wallet, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX authority_payments_by_block ON authority_payments (wallet, block_number) WHERE block_number IS NOT NULL;
CREATE INDEX authority_payments_by_transaction ON authority_payments (transaction_hash) WHERE transaction_hash IS NOT NULL;
CREATE INDEX authority_payments_by_approval ON authority_payments (approval) WHERE approval IS NOT NULL;
-- A search reads this alone, newest first. It grows at one end, so it costs a purchase far less than an index a column.
CREATE INDEX authority_payments_search
    ON authority_payments (id, state, code, agent_tag, target_tag, tool_tag, task_tag, trace);

-- The traces of calls that joined a purchase.
CREATE TABLE authority_retries (
    trace              {bytes} NOT NULL,
    receipt            {text}  NOT NULL,
    PRIMARY KEY (trace, receipt)
) {clustered};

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
CREATE INDEX authority_alerts_by_transaction ON authority_alerts (transaction_hash);

-- A person's account of a transaction that raised alerts.
CREATE TABLE authority_explanations (
    transaction_hash   {bytes} PRIMARY KEY,
    explained_at       BIGINT  NOT NULL,
    explained_by       {text}  NOT NULL,
    explanation        {text}  NOT NULL
);

-- The chain of records. Rows are only ever added.
CREATE TABLE authority_evidence (
    seq                {counter},
    written_at         BIGINT  NOT NULL,
    kind               {text}  NOT NULL,
    subject            {text},
    hash               {bytes} NOT NULL,
    body               {text}  NOT NULL
);
CREATE INDEX authority_evidence_by_subject ON authority_evidence (subject) WHERE subject IS NOT NULL;
CREATE INDEX authority_evidence_general ON authority_evidence (kind, seq, written_at) WHERE subject IS NULL;

-- One call that needs a person's word. Past expires_at, a pending or approved one has expired.
CREATE TABLE authority_approvals (
    id                 {text}  PRIMARY KEY,
    binding            {bytes} NOT NULL,
    state              {text}  NOT NULL,
    asked_at           BIGINT  NOT NULL,
    expires_at         BIGINT  NOT NULL,
    use_seconds        BIGINT  NOT NULL,
    agent_tag          BIGINT  NOT NULL,
    -- The names of whoever asked, none of whom may approve.
    requesters         {text}  NOT NULL,
    target             {text}  NOT NULL,
    task               {text},
    action             {text}  NOT NULL,
    rule               {text}  NOT NULL,
    currency           {text}  NOT NULL,
    micros             BIGINT  NOT NULL,
    decided_by         {text},
    decided_at         BIGINT,
    note               {text},
    receipt            {text},
    -- Erased once it is used or has expired.
    arguments_cut      BIGINT  NOT NULL,
    arguments          {text}
);
CREATE INDEX authority_approvals_by_binding ON authority_approvals (binding, expires_at);
CREATE INDEX authority_approvals_by_state ON authority_approvals (state, expires_at);
CREATE INDEX authority_approvals_to_erase ON authority_approvals (expires_at) WHERE arguments IS NOT NULL;

-- The freezes in force. The scope is JSON.
CREATE TABLE authority_freezes (
    scope              {text}  PRIMARY KEY,
    frozen_at          BIGINT  NOT NULL,
    frozen_by          {text}  NOT NULL,
    reason             {text}
);

-- What has settled, by the hour or day (a step of so many seconds) in which it was reserved. A line hashes the names.
CREATE TABLE authority_spending (
    step               BIGINT  NOT NULL,
    start              BIGINT  NOT NULL,
    line               {bytes} NOT NULL,
    agent              {text}  NOT NULL,
    target             {text}  NOT NULL,
    tool               {text}  NOT NULL,
    currency           {text}  NOT NULL,
    payments           BIGINT  NOT NULL,
    micros             BIGINT  NOT NULL,
    PRIMARY KEY (step, start, line)
) {clustered};

-- Refusals by the hour.
CREATE TABLE authority_refusals (
    start              BIGINT  NOT NULL,
    role               {text}  NOT NULL,
    code               {text}  NOT NULL,
    refusals           BIGINT  NOT NULL,
    PRIMARY KEY (start, role, code)
) {clustered};

-- A statement's line: what settled in a month, and what was held at its close and has been resolved since.
CREATE TABLE authority_months (
    id                 {bytes} PRIMARY KEY,
    wallet             BIGINT  NOT NULL,
    month              BIGINT  NOT NULL,
    heading            {text}  NOT NULL,
    line_key           {text}  NOT NULL,
    payments           BIGINT  NOT NULL,
    settled_units      {text}  NOT NULL,
    held_units         {text}  NOT NULL
);
CREATE INDEX authority_months_by_heading ON authority_months (wallet, heading, month);

-- Money in, and money out other than payments.
CREATE TABLE authority_transfers (
    wallet             BIGINT  NOT NULL,
    block_number       BIGINT  NOT NULL,
    log_index          BIGINT  NOT NULL,
    is_in              BIGINT  NOT NULL,
    happened_at        BIGINT  NOT NULL,
    transaction_hash   {bytes} NOT NULL,
    counterparty       {bytes} NOT NULL,
    amount_units       {text}  NOT NULL,
    PRIMARY KEY (wallet, block_number, log_index, is_in)
) {clustered};

-- Each value that a wallet's gap has had. The first is its opening balance; a change is money that no log showed.
CREATE TABLE authority_gaps (
    id                 {serial},
    wallet             BIGINT  NOT NULL,
    read_at            BIGINT  NOT NULL,
    gap_units          {text}  NOT NULL
);

-- What people should be told.
CREATE TABLE authority_notices (
    id                 {serial},
    -- Names the occasion, so that it is raised once.
    occasion           {bytes} NOT NULL UNIQUE,
    kind               {text}  NOT NULL,
    raised_at          BIGINT  NOT NULL,
    sentence           {text}  NOT NULL,
    details            {text}  NOT NULL
);

-- How far each webhook has got. Nobody sends to it before not_before: it is resting, or another instance is sending.
CREATE TABLE authority_webhooks (
    name               {text}  PRIMARY KEY,
    sent_through       BIGINT  NOT NULL,
    not_before         BIGINT  NOT NULL,
    failures           BIGINT  NOT NULL
);

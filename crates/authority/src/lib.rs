//! Decides on spending, reserves budget and signs receipts.

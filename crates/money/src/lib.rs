//! Amounts, networks, addresses and the asset table.

//! Test fixtures shared by Bursar's crates.

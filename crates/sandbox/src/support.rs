//! The levels of confinement that a system can offer.

/// How well this system can confine a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// Linux 6.2 or later, with Landlock.
    Full,
    /// Linux 5.19 to 6.1, whose Landlock cannot stop a program from truncating a file.
    Partial,
    /// Any other system.
    Missing,
}

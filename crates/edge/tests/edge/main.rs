//! The edge, tested through its public interface.

//! The edge, through its public interface and real loopback sockets.

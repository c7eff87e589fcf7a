//! `bursar policy explain`.

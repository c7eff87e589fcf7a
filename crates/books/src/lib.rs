//! Reports and controls, which the commands, the admin API and the console share.
//!
//! A [`Report`] is a filter that gives typed rows. A [`Control`] is a request that changes some rows and returns them.
//! Either runs on the roles' databases, given as [`Books`], or through another machine's admin API, with
//! [`AdminClient`].

mod books;
mod control;
pub mod controls;
mod error;
mod horizon;
mod pager;
mod period;
mod remote;
mod report;
pub mod reports;
mod sheet;

pub use books::{Books, Needs};
pub use bursar_authority::control::Person;
pub use control::Control;
pub use error::BooksError;
pub use pager::{Pager, Remainder};
pub use period::{Moment, Period, Step};
pub use remote::AdminClient;
pub use report::{Paging, Report, from_query, to_query};
pub use sheet::Sheet;

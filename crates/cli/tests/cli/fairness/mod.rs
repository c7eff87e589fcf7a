//! One caller cannot stop the others. Each test puts a load on the real binary, under the kernel's caps.

mod aliases;
mod bodies;
mod catalogue;
mod disk;
mod endless;
mod expressions;
mod long_names;
mod refusals;
mod stalled_vendor;
mod trial;
mod unfunded;

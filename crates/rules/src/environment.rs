//! The CEL functions that expressions can call.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env};

/// Building the standard library costs far more than an evaluation, so it is built once.
pub(crate) static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.add_extension(cel::extensions::strings).expect("the string extension fits the standard library");
    Arc::new(environment)
});

pub(crate) fn context<'p, 'v>() -> Context<'p, 'v> {
    Context::with_env(ENVIRONMENT.clone())
}

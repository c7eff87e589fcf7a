//! Notices a panic in any task of a run. The runtime catches it, so it would otherwise look like an injected crash.

use std::{cell::Cell, panic, sync::Once};

thread_local! {
    static LAST: Cell<Option<String>> = const { Cell::new(None) };
}

pub fn watch() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            LAST.set(Some(panic.to_string()));
            print(panic);
        }));
    });
    LAST.take();
}

pub fn take() -> Option<String> {
    LAST.take()
}

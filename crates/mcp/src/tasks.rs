//! Keeping a server from running a request as a task, whose result would be fetched by a later request.

use bursar_wire::json::Object;
use bursar_wire::mcp::meta;

const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// Removes from a request's `params` everything that lets the server answer it with a task.
pub fn without_tasks(params: &mut Object) {
    params.remove("task");
    params.edit_meta(|members| {
        let Some(mut capabilities) = members.object(meta::CLIENT_CAPABILITIES) else { return };
        let Some(mut extensions) = capabilities.object("extensions") else { return };
        extensions.remove(TASKS_EXTENSION);
        capabilities.set_object("extensions", extensions);
        members.set_object(meta::CLIENT_CAPABILITIES, capabilities);
    });
}

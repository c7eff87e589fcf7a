//! The log: its level, its form, and the length and the trace id of each line.

use std::fmt;
use std::io::IsTerminal;

use bursar_host::trace;
use bursar_wire::excerpt;
use serde_json::{Map, Value};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::{self, FormatEvent, FormatFields, Writer};
use tracing_subscriber::fmt::{FmtContext, layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::failure::mistake;

/// Outside text is limited where it enters. This holds for whatever else an error may quote.
const MAX_LINE_BYTES: usize = 16 << 10;
/// What is left of each field of a longer line in JSON, which must stay whole.
const MAX_FIELD_CHARS: usize = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Logs to standard error from now on.
pub(crate) fn start_log(filter: &str, form: LogFormat) -> anyhow::Result<()> {
    let wanted = EnvFilter::try_new(filter).map_err(|error| mistake(format!("--log: {error}")))?;
    // At info and debug, libraries log whole messages and the parameters of queries, which may hold secrets.
    let no_library_detail = filter_fn(|event| event.target().starts_with("bursar") || *event.level() <= Level::WARN);
    // A full disk or a closed pipe must not stop a payment, and reporting it would fail in the same way.
    let output = layer().with_writer(std::io::stderr).log_internal_errors(false).with_ansi(false);
    let line = format::format().with_target(false);
    let log = tracing_subscriber::registry().with(wanted).with(no_library_detail);
    match form {
        LogFormat::Text => {
            log.with(output.event_format(Traced(line.with_ansi(std::io::stderr().is_terminal()), form))).init()
        }
        LogFormat::Json => log.with(output.json().event_format(Traced(line.json().flatten_event(true), form))).init(),
    }
    Ok(())
}

/// Cuts long lines, and adds `trace_id` to the lines of a request. A `tracing` span would add it too, at a cost to every
/// request, logged or not.
struct Traced<F>(F, LogFormat);

impl<S, N, F> FormatEvent<S, N> for Traced<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        if line.len() > MAX_LINE_BYTES {
            line = shortened(&line, self.1).ok_or(fmt::Error)?;
        }
        let line = line.trim_end();
        let Some(id) = trace::id() else { return writeln!(writer, "{line}") };
        match self.1 {
            LogFormat::Text => writeln!(writer, "{line} trace_id={id}"),
            LogFormat::Json => writeln!(writer, r#"{},"trace_id":"{id}"}}"#, line.strip_suffix('}').ok_or(fmt::Error)?),
        }
    }
}

fn shortened(line: &str, form: LogFormat) -> Option<String> {
    match form {
        LogFormat::Text => Some(format!("{}…", &line[..line.floor_char_boundary(MAX_LINE_BYTES)])),
        LogFormat::Json => {
            let mut fields: Map<String, Value> = serde_json::from_str(line).ok()?;
            for value in fields.values_mut() {
                if let Value::String(text) = value {
                    *text = excerpt(text, MAX_FIELD_CHARS).into_owned();
                }
            }
            serde_json::to_string(&fields).ok()
        }
    }
}

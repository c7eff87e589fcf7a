//! The log: its level, its form, and the trace id on each line.

use std::fmt;
use std::io::IsTerminal;

use bursar_host::trace;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::{self, FormatEvent, FormatFields, Writer};
use tracing_subscriber::fmt::{FmtContext, layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::failure::mistake;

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

/// Adds `trace_id` to the lines of a request. A `tracing` span would do it too, at a cost to every request, logged or not.
struct Traced<F>(F, LogFormat);

impl<S, N, F> FormatEvent<S, N> for Traced<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let Some(id) = trace::id() else { return self.0.format_event(context, writer, event) };
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        let line = line.trim_end();
        match self.1 {
            LogFormat::Text => writeln!(writer, "{line} trace_id={id}"),
            LogFormat::Json => writeln!(writer, r#"{},"trace_id":"{id}"}}"#, line.strip_suffix('}').ok_or(fmt::Error)?),
        }
    }
}

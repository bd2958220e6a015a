//! `menshen trace`: one request's waterfall, or a list of slow and failed requests.

use anyhow::Result;
use menshen_diagnostics::Trace;
use menshen_exchange::{Generation, TraceId};

use super::{PeriodArgs, format_local, format_si, parse, time};
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::{printable, table};

const BAR_WIDTH: f64 = 40.0;

#[derive(clap::Args)]
pub struct Args {
    /// A trace id or a whole traceparent; without it, list the latest slow and failed requests
    #[arg(conflicts_with_all = ["since", "until", "site", "gate"])]
    id: Option<TraceId>,
    #[command(flatten)]
    when: PeriodArgs,
    /// List only this site's requests; give any of its hosts
    #[arg(long, value_name = "HOST", conflicts_with = "gate")]
    site: Option<String>,
    /// List all of this gate's attempts, including fast ones
    #[arg(long, value_name = "ID")]
    gate: Option<String>,
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let Some(id) = args.id else {
        let only = [("site", &args.site), ("gate", &args.gate)];
        let reply = node.get(&args.when.path("traces", &only))?;
        return node.print(&reply, &list(&parse::<Vec<_>>(&reply["traces"])?));
    };
    let reply = node.get(&format!("traces/{id}"))?;
    let mut requests: Vec<Trace> = parse(&reply["earlier"])?;
    requests.insert(0, parse(&reply)?);
    let drawn: Vec<_> = requests.iter().rev().map(waterfall).collect();
    node.print(&reply, &drawn.join("\n\n"))
}

pub(super) fn request(trace: &Trace) -> String {
    printable(&format!("{} {}{}", trace.method, trace.host, trace.path))
}

pub(super) fn result(trace: &Trace) -> String {
    let words = [
        trace.status.map(|status| status.to_string()),
        trace
            .grpc_status
            .map(|status| format!("grpc-status {status}")),
        Some(trace.outcome.clone()).filter(|outcome| outcome != "completed"),
        trace.error.clone(),
        trace.cache.clone(),
        trace.decision.clone(),
        trace.reason.clone(),
    ];
    printable(&words.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn list(traces: &[Trace]) -> String {
    if traces.is_empty() {
        return "No such requests are kept.".into();
    }
    let rows = traces.iter().map(|trace| {
        vec![
            format_local(trace.started_at, "%F %T"),
            printable(&trace.trace_id),
            time(trace.latency_ms),
            printable(trace.slowest.as_deref().unwrap_or("-")),
            result(trace),
            trace.gate.as_deref().map_or_else(
                || request(trace),
                |gate| format!("gate {}", printable(gate)),
            ),
        ]
    });
    table(
        &["TIME", "TRACE", "TOOK", "SLOWEST", "RESULT", "REQUEST"],
        rows,
    )
}

fn generation(it: &Generation) -> Vec<String> {
    let named = it.model.iter().map(|name| format!("model {name}"));
    let tokens = it.tokens.map(|tokens| {
        let estimated =
            (tokens.estimated > 0).then(|| format!(", {} of them estimated", tokens.estimated));
        let (input, cached, output) = (tokens.input, tokens.cached, tokens.output);
        format!(
            "{input} tokens in ({cached} cached), {output} out{}",
            estimated.unwrap_or_default()
        )
    });
    let figures = [
        tokens,
        it.first_token_ms
            .map(|millis| format!("first token after {}", time(millis))),
        it.tokens_per_second
            .map(|speed| format!("{speed:.0} tokens a second")),
    ];
    let lines = [
        Vec::from_iter(named).join(", "),
        Vec::from_iter(figures.into_iter().flatten()).join("; "),
    ];
    let lines = (lines.into_iter().filter(|line| !line.is_empty()))
        .chain(
            it.failed_over
                .iter()
                .map(|cause| format!("moved on from {cause}")),
        )
        .chain(
            it.resumes
                .iter()
                .map(|trace| format!("reads the answer that {trace} began")),
        );
    lines.map(|line| printable(&line)).collect()
}

fn waterfall(trace: &Trace) -> String {
    let gate = trace.gate.as_ref().map(|gate| format!("gate {gate} at "));
    let link = trace
        .round_trip_ms
        .map(|millis| format!(", round trip {}", time(millis)));
    let mut lines = vec![
        format!("{} → {}", request(trace), result(trace)),
        printable(&format!(
            "{}, from {}{} over {}{}; {} in, {} out",
            format_local(trace.started_at, "%F %T%.3f"),
            gate.unwrap_or_default(),
            trace.client,
            trace.protocol,
            link.unwrap_or_default(),
            format_si(trace.bytes_in, "B"),
            format_si(trace.bytes_out, "B"),
        )),
    ];
    let named = [
        ("route", &trace.route),
        ("origin", &trace.origin),
        ("key", &trace.key),
    ]
    .into_iter();
    let named =
        Vec::from_iter(named.filter_map(|(what, name)| Some(format!("{what} {}", name.as_ref()?))));
    lines.extend((!named.is_empty()).then(|| printable(&named.join(", "))));
    // A generation lists the origins that it moved on from.
    if trace
        .generation
        .as_ref()
        .is_none_or(|it| it.failed_over.len() < trace.origin_failures.len())
    {
        lines.extend(
            trace
                .origin_failures
                .iter()
                .map(|it| printable(&format!("failed at {it}"))),
        );
    }
    lines.extend(trace.generation.iter().flat_map(generation));
    lines.push(String::new());
    let begin = trace
        .stages
        .iter()
        .map(|stage| stage.start_ms)
        .fold(0.0, f64::min);
    let whole = (trace.latency_ms - begin).max(0.001);
    let column = |millis: f64| (millis / whole * BAR_WIDTH).round().clamp(0.0, BAR_WIDTH) as usize;
    for stage in &trace.stages {
        let bar = match column(stage.duration_ms) {
            0 => "▏".to_owned(),
            width => "█".repeat(width),
        };
        let (name, indent) = (printable(&stage.name), column(stage.start_ms - begin));
        lines.push(format!(
            "  {name:<15}{:>9}  {:indent$}{bar}",
            time(stage.duration_ms),
            ""
        ));
    }
    lines.push(format!("  {:<15}{:>9}", "total", time(whole)));
    if trace.duration_ms > trace.latency_ms {
        lines.push(format!("  The stream lasted {}.", time(trace.duration_ms)));
    }
    let slowest = (trace.stages.iter()).find(|stage| Some(&stage.name) == trace.slowest.as_ref());
    lines.push(
        slowest.map_or("\nNo stage took noticeable time.".into(), |stage| {
            let name = printable(&stage.name);
            let share = (stage.duration_ms / whole).min(1.0) * 100.0;
            format!(
                "\nSlowest: {name}, {} ({share:.0}%).",
                time(stage.duration_ms)
            )
        }),
    );
    lines.join("\n")
}

//! leveret with a listener for each of the features `otel` and `metrics` that is on.

use anyhow::Result;

use super::{Contender, leveret};
use crate::workload::Job;

pub const CONTENDER: Contender = Contender {
    name: "leveret-observed",
    takes_part: |workload| !matches!(workload.job, Job::Encode | Job::Decode),
    run: |run| listen().and_then(|()| (leveret::CONTENDER.run)(run)),
};

fn listen() -> Result<()> {
    #[cfg(feature = "metrics")]
    {
        let exporter = metrics_exporter_prometheus::PrometheusBuilder::new();
        let handle = exporter.set_buckets(&[0.001, 0.01, 0.1, 1.0])?.install_recorder()?;
        // As often as the exporter's own listener does.
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(std::time::Duration::from_secs(5));
                handle.run_upkeep();
            }
        });
    }
    #[cfg(feature = "otel")]
    {
        use opentelemetry::trace::TracerProvider;
        use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};
        use tracing_subscriber::{layer::SubscriberExt, util::SubscriberInitExt};

        opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
        let tracer = SdkTracerProvider::builder().build().tracer("bench");
        tracing_subscriber::registry()
            .with(tracing_opentelemetry::layer().with_tracer(tracer))
            .try_init()?;
    }
    Ok(())
}

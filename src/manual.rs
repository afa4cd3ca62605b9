//! Makes a doctest of every Rust snippet in the README and in `docs/`.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

// `jobs.md` and `endpoints.md` are the rustdoc of their modules, and are tested there.
pages! {
    readme: "../README.md",
    usage: "../docs/usage.md",
    architecture: "../docs/architecture.md",
    guarantees: "../docs/guarantees.md",
    performance: "../docs/performance.md",
    configuration: "../docs/configuration.md",
    production: "../docs/production.md",
    cli: "../docs/cli.md",
    envelopes: "../docs/envelopes.md",
    migrating: "../docs/migrating.md",
}

#[cfg(feature = "testing")]
pages! {
    testing: "../docs/testing.md",
}

#[cfg(feature = "otel")]
pages! {
    observing: "../docs/observing.md",
}

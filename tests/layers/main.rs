//! Imports run one way, and the state machine stays free of I/O.

mod imports;

use std::fs;
use std::path::{Path, PathBuf};

use imports::Crate;

/// Each may name only those before it.
const LAYERS: [&str; 10] =
    ["error", "config", "wire", "proto", "io", "client", "json", "jobs", "transfer", "endpoint"];

/// These see only what the crate's root exports, and each other.
const ON_THE_PUBLIC_API: [&str; 4] = ["json", "jobs", "transfer", "endpoint"];

/// The lines of code in a layer, each with its file.
fn code(layer: &str) -> Vec<(PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer);
    let mut paths = vec![if folder.is_dir() { folder } else { folder.with_extension("rs") }];
    let mut lines = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.extend(code.map(|line| (path.clone(), line.to_owned())));
    }
    assert!(!lines.is_empty(), "{layer} has no code");
    lines
}

fn forbid(layer: &str, is_forbidden: impl Fn(&str) -> bool) {
    let offenders: Vec<_> = code(layer).into_iter().filter(|it| is_forbidden(&it.1)).collect();
    assert!(offenders.is_empty(), "{offenders:#?}");
}

#[test]
fn a_layer_names_only_itself_and_those_below() {
    for (height, layer) in LAYERS.into_iter().enumerate() {
        let allowed = match ON_THE_PUBLIC_API.contains(&layer) {
            true => {
                &ON_THE_PUBLIC_API[..ON_THE_PUBLIC_API.iter().position(|it| *it == layer).unwrap()]
            }
            false => &LAYERS[..=height],
        };
        forbid(layer, |line| {
            line.split("crate::").skip(1).any(|path| {
                match LAYERS.iter().find(|other| path.split([':', ')']).next() == Some(other)) {
                    Some(other) => *other != layer && !allowed.contains(other),
                    // The root exports items of every layer.
                    None => !ON_THE_PUBLIC_API.contains(&layer),
                }
            })
        });
    }
}

#[test]
fn every_module_is_a_layer() {
    let root = include_str!("../../src/lib.rs").lines();
    let modules = root.filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    let others: Vec<_> = modules.filter(|module| !LAYERS.contains(module)).collect();
    assert_eq!(others, ["internals", "manual", "testing"]);
}

#[test]
fn the_codec_and_the_state_machine_touch_no_runtime_socket_or_clock() {
    for layer in ["wire", "proto"] {
        let outside = ["tokio", "std::net", "std::thread", "std::fs", "::now()", "async "];
        forbid(layer, |line| outside.iter().any(|word| line.contains(word)));
    }
}

#[test]
fn no_folder_has_a_cycle_of_imports() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let roots = ["src/lib.rs", "src/bin/leveret/main.rs", "benches/src/main.rs"];
    let cycles = roots.into_iter().flat_map(|root| {
        let mut edges = Vec::from_iter(Crate::read(&project.join(root)).edges());
        assert!(edges.len() > 5, "{root} has hardly any imports");
        // An edge that nothing leads into, or on from, is in no cycle.
        while let Some(loose) = edges.iter().position(|(from, to)| {
            !edges.iter().any(|it| it.1 == *from) || !edges.iter().any(|it| it.0 == *to)
        }) {
            edges.remove(loose);
        }
        edges.into_iter().map(move |(from, to)| format!("{root}: {from:?} imports {to:?}"))
    });
    let cycles = cycles.collect::<Vec<_>>().join("\n");
    assert!(cycles.is_empty(), "{cycles}");
}

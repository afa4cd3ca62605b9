//! Every Rust snippet in the README and in `docs/` is a doctest.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The sources that take pages in.
const LISTS: [&str; 3] = [
    include_str!("../src/manual.rs"),
    include_str!("../src/endpoint/mod.rs"),
    include_str!("../src/jobs/mod.rs"),
];

/// The README and the pages, relative to the root.
fn pages() -> Vec<String> {
    let mut paths = entries(ROOT.as_ref());
    paths.retain(|path| path.ends_with("README.md") || path.ends_with("docs"));
    let mut pages = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(entries(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path.strip_prefix(ROOT).unwrap().to_str().unwrap().to_owned());
        }
    }
    assert!(!pages.is_empty());
    pages
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn every_page_is_listed() {
    let mut missing = pages();
    missing.retain(|page| !LISTS.iter().any(|list| list.contains(&format!("../{page}\""))));
    assert!(missing.is_empty(), "add these to src/manual.rs: {missing:?}");
}

#[test]
fn no_snippet_escapes_the_compiler() {
    for page in pages() {
        let text = fs::read_to_string(Path::new(ROOT).join(&page)).unwrap();
        for tags in text.lines().filter_map(|line| line.trim().strip_prefix("```")) {
            assert!(!tags.contains("ignore") && tags != "rs", "{page} has a block tagged {tags}");
        }
    }
}

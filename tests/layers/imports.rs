//! Which file imports from which, as read from the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The names that lead to a module or an item from the root of its crate.
pub type Route = Vec<String>;

/// One path that a module names, from the root of the crate.
struct Import {
    route: Route,
    /// The name that a `use` gives it.
    name: Option<String>,
    is_export: bool,
}

pub struct Crate(BTreeMap<Route, Vec<Import>>);

impl Crate {
    pub fn read(root: &Path) -> Self {
        let mut modules = Self(BTreeMap::new());
        modules.add(root, Route::new());
        modules
    }

    fn add(&mut self, file: &Path, route: Route) {
        let text = fs::read_to_string(file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let code = code.take_while(|line| !line.ends_with("mod tests {")).collect::<Vec<_>>();
        let mut children = Vec::new();
        for name in code.iter().filter_map(|it| it.split_once("mod ")?.1.strip_suffix(';')) {
            let files = [format!("{name}.rs"), format!("{name}/mod.rs")];
            for child in files.map(|it| file.with_file_name(it)).iter().filter(|it| it.exists()) {
                self.add(child, [&route[..], &[name.into()]].concat());
                children.push(name);
            }
        }
        self.0.insert(route.clone(), imports(&code.join("\n"), &route, &children));
    }

    /// The module that defines what `route` leads to, through any number of `use`s.
    fn home(&self, route: &[String]) -> Route {
        let depth = (0..=route.len()).rfind(|it| self.0.contains_key(&route[..*it])).unwrap();
        let (module, name) = (&route[..depth], route.get(depth));
        match self.0[module].iter().find(|it| name.is_some() && it.name.as_ref() == name) {
            Some(import) => self.home(&[&import.route[..], &route[depth + 1..]].concat()),
            None => module.to_vec(),
        }
    }

    /// Each pair of a folder's members of which the first imports from the second. A folder inside
    /// it is one member, and its own `mod.rs` is another.
    pub fn edges(&self) -> BTreeSet<(Route, Route)> {
        let mut edges = BTreeSet::new();
        for (from, imports) in &self.0 {
            for to in imports.iter().filter(|it| !it.is_export).map(|it| self.home(&it.route)) {
                let shared = from.iter().zip(&to).take_while(|(from, to)| from == to).count();
                let member = |route: &Route| route.iter().take(shared + 1).cloned().collect();
                edges.extend((*from != to).then(|| (member(from), member(&to))));
            }
        }
        edges
    }
}

fn imports(code: &str, module: &[String], children: &[&str]) -> Vec<Import> {
    let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
    let spaced = code.replace("::", "§");
    let pieces = spaced.split_inclusive(|it| !is_in_word(it));
    let tokens = pieces.flat_map(|piece| {
        <[_; 2]>::from(piece.split_at(piece.trim_end_matches(|it| !is_in_word(it)).len()))
    });
    let tokens: Vec<_> = tokens.filter(|token| !token.trim().is_empty()).collect();
    let (mut found, mut at) = (Vec::new(), 1);
    while at + 1 < tokens.len() {
        let is_start =
            ["crate", "super", "self"].contains(&tokens[at]) || children.contains(&tokens[at]);
        if !is_start || tokens[at + 1] != "§" || ["§", "in"].contains(&tokens[at - 1]) {
            at += 1;
            continue;
        }
        let is_use = tokens[at - 1] == "use";
        let is_export = is_use && at > 1 && ["pub", ")"].contains(&tokens[at - 2]);
        for route in tree(&tokens, &mut at, module.to_vec()) {
            found.push(Import { name: route.last().filter(|_| is_use).cloned(), route, is_export });
        }
    }
    found
}

/// Reads a path that may branch in braces.
fn tree(tokens: &[&str], at: &mut usize, mut route: Route) -> Vec<Route> {
    loop {
        *at += 1;
        match tokens[*at - 1] {
            "{" => break,
            "crate" => route.clear(),
            "super" => _ = route.pop(),
            "self" => {}
            name => route.push(name.into()),
        }
        if tokens[*at] != "§" {
            *at += 2 * usize::from(tokens[*at] == "as");
            return vec![route];
        }
        *at += 1;
    }
    let mut routes = Vec::new();
    while tokens[*at] != "}" {
        routes.extend(tree(tokens, at, route.clone()));
        *at += usize::from(tokens[*at] == ",");
    }
    *at += 1;
    routes
}

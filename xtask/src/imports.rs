//! Checks that the imports of a crate run one way: in no circle, and down its list of folders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

/// A module's names from the crate's root, or a path that goes on to an item of it.
type Route = Vec<String>;

/// What one source file names.
#[derive(Default)]
struct Module {
    /// The paths that it uses, as they are spelt.
    uses: Vec<Route>,
    /// What its `use` items bring into scope, by their last name.
    imported: BTreeMap<String, Route>,
}

/// The modules of one crate.
#[derive(Default)]
pub(crate) struct Modules(BTreeMap<Route, Module>);

impl Modules {
    /// Adds the file at `path` below the crate's `src`. Its tests may import anything.
    pub(crate) fn add(&mut self, path: &Path, text: &str) -> Result<()> {
        let mut route: Route = path.with_extension("").iter().map(|name| name.to_string_lossy().into_owned()).collect();
        route.pop_if(|name| ["mod", "lib"].contains(&name.as_str()));
        let mut module = Module::default();
        if route.last().is_none_or(|name| name != "tests") {
            let file = syn::parse_file(text)?;
            file.items.iter().filter(|item| !matches!(item, Item::Mod(_))).for_each(|item| module.visit_item(item));
        }
        self.0.insert(route, module);
        Ok(())
    }

    /// The circles, and the imports of a folder that comes later among the `layers`.
    pub(crate) fn faults(&self, layers: &[&str]) -> Vec<String> {
        let imports: BTreeMap<&Route, BTreeSet<&Route>> = (self.0.iter())
            .map(|(own, module)| {
                (own, module.uses.iter().filter_map(|path| self.home(own, path)).filter(|home| *home != own).collect())
            })
            .collect();
        let layer = |route: &Route| layers.iter().position(|layer| route.first().is_some_and(|first| first == layer));
        let mut faults = Vec::new();
        for (own, others) in &imports {
            if own.len() == 1 && !layers.is_empty() && layer(own).is_none() {
                faults.push(format!("{} is in none of the layers", own[0]));
            }
            for other in others {
                if layer(own).is_some() && layer(own) < layer(other) {
                    faults.push(format!("{} imports {}, which comes after it", own.join("/"), other.join("/")));
                } else if reaches(&imports, other, own, &mut BTreeSet::new()) {
                    faults.push(format!("{} imports {} in a circle", own.join("/"), other.join("/")));
                }
            }
        }
        faults
    }

    /// The module that defines what a path means in the module `from`, through any re-exports. `None` for another crate.
    fn home(&self, from: &Route, path: &[String]) -> Option<&Route> {
        let (own, module) = self.0.get_key_value(from)?;
        let [first, rest @ ..] = path else { return Some(own) };
        let next = match first.as_str() {
            "crate" => Vec::new(),
            "self" => own.clone(),
            "super" => own.split_last()?.1.to_vec(),
            _ => [own, &path[..1]].concat(),
        };
        match module.imported.get(first) {
            // A function may have the name of its module.
            Some(imported) if rest.is_empty() || !self.0.contains_key(&next) => match imported[0].as_str() {
                "crate" | "self" | "super" => self.home(own, &[imported, rest].concat()),
                _ => None,
            },
            _ if self.0.contains_key(&next) => self.home(&next, rest),
            _ => Some(own),
        }
    }
}

fn reaches<'a>(
    imports: &BTreeMap<&'a Route, BTreeSet<&'a Route>>,
    from: &'a Route,
    to: &Route,
    seen: &mut BTreeSet<&'a Route>,
) -> bool {
    from == to || seen.insert(from) && imports[from].iter().any(|next| reaches(imports, next, to, seen))
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, mut path: Route, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(tree, path.clone(), is_reexport));
            }
            UseTree::Path(step) => {
                return self.add_use(&step.tree, [path, vec![step.ident.to_string()]].concat(), is_reexport);
            }
            UseTree::Glob(_) => return self.uses.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        // To pass an item on is not to depend on it.
        if !is_reexport {
            self.uses.push(path.clone());
        }
        self.imported.insert(alias.or(path.last().cloned()).unwrap_or_default(), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.uses.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(files: &[(&str, &str)], layers: &[&str]) -> Vec<String> {
        let mut modules = Modules::default();
        for (path, text) in
            [("lib.rs", "pub use crate::low::Thing;"), ("low/mod.rs", "pub use self::a::Thing;")].iter().chain(files)
        {
            modules.add(Path::new(path), text).unwrap();
        }
        modules.faults(layers)
    }

    #[test]
    fn a_circle_is_found_through_reexports_and_inline_paths() {
        let files = [("low/a.rs", "fn f() { super::b::g() }"), ("low/b.rs", "use crate::Thing;")];
        assert_eq!(faults(&files, &[]), ["low/a imports low/b in a circle", "low/b imports low/a in a circle"]);
        assert!(faults(&[files[0], ("low/b.rs", "use other::Thing; mod tests { use crate::Thing; }")], &[]).is_empty());
    }

    #[test]
    fn a_layer_imports_only_those_before_it() {
        let files = [("low/a.rs", ""), ("high.rs", "use crate::low::Thing;")];
        assert!(faults(&files, &["low", "high"]).is_empty());
        assert_eq!(faults(&files, &["high", "low"]), ["high imports low/a, which comes after it"]);
        assert_eq!(faults(&files, &["low"]), ["high is in none of the layers"]);
    }
}

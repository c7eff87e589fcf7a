//! No two files of a crate import each other, directly or through other files.
//!
//! A file imports what it names in a `use` or in a path, also inside a macro. A `pub use` is not an import unless the
//! file uses the name too, and a name that is imported through one counts as an import of the file that defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemUse, UseTree, Visibility};

#[test]
fn no_files_of_a_crate_import_each_other_in_a_circle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap();
    let mut report = String::new();
    for folder in ["crates", "tooling"].into_iter().flat_map(|group| entries(&workspace.join(group))) {
        let name = folder.strip_prefix(&workspace).unwrap().display();
        for circle in circles(&folder.join("src")) {
            report += &format!("\n{name}: {}", circle.join("; "));
        }
    }
    assert!(report.is_empty(), "these files import each other; move what they share into a file of its own:{report}");
}

#[test]
fn a_circle_is_found_through_re_exports_macros_and_parent_modules() {
    let folder = tempfile::tempdir().unwrap();
    let write = |file: &str, source: &str| fs::write(folder.path().join(file), source).unwrap();
    fs::create_dir(folder.path().join("sale")).unwrap();
    write("lib.rs", "mod order; mod price; mod sale; pub use order::*; pub use price::Price as Cost;");
    write("order.rs", "use crate::{Cost, sale::Sale}; pub struct Order(Cost, Sale);");
    write("price.rs", "/// See [`crate::Order`].\npub struct Price;");
    write("sale/mod.rs", "mod step; pub use step::Step; pub struct Sale;");
    write("sale/step.rs", "use super::Sale; pub struct Step(Sale);");
    assert_eq!(circles(folder.path()), Vec::<Vec<String>>::new());

    write("price.rs", "pub struct Price; fn show() { dbg!(crate::Order::new()); }");
    write("sale/mod.rs", "mod step; pub use step::Step; pub struct Sale(Box<Step>);");
    let expected = [["order -> price", "price -> order"], ["sale -> sale::step", "sale::step -> sale"]];
    assert_eq!(circles(folder.path()), expected);
}

/// The segments of a path. For a module they start below the crate's root.
type Segments = Vec<String>;

/// A crate's files, each under the module that its file name gives.
struct Crate(BTreeMap<Segments, SourceFile>);

#[derive(Default)]
struct SourceFile {
    defined: BTreeSet<String>,
    uses: Vec<Use>,
    /// Every path outside a `use`.
    paths: BTreeSet<Segments>,
}

struct Use {
    path: Segments,
    /// What it is called in this file, or `*`.
    name: String,
    is_public: bool,
}

/// Each group of files under `src` that can all reach each other, as the imports between them.
fn circles(src: &Path) -> Vec<Vec<String>> {
    let source = Crate::read(src);
    let imports: BTreeMap<_, _> = source.0.keys().map(|module| (module, source.imports_of(module))).collect();
    let reach_of = |start| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(module) = pending.pop() {
            pending.extend(imports[module].iter().filter(|next| seen.insert(*next)));
        }
        (start, seen)
    };
    let reach: BTreeMap<&Segments, _> = source.0.keys().map(reach_of).collect();
    let group_of = |module| reach[module].iter().copied().filter(|other| reach[other].contains(module)).collect();
    let groups: BTreeSet<Vec<&Segments>> = source.0.keys().map(group_of).collect();

    let name = |module: &Segments| if module.is_empty() { "lib".to_owned() } else { module.join("::") };
    let describe = |group: &Vec<&Segments>| {
        let within = |module| Vec::from_iter(imports[module].iter().filter(|to| group.contains(to)).map(name));
        group.iter().map(|module| format!("{} -> {}", name(module), within(*module).join(", "))).collect()
    };
    groups.iter().filter(|group| !group.is_empty()).map(describe).collect()
}

impl Crate {
    fn read(src: &Path) -> Self {
        let (mut files, mut pending) = (BTreeMap::new(), entries(src));
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(entries(&path));
            } else if path.extension().is_some_and(|extension| extension == "rs") && path != src.join("main.rs") {
                let relative = path.strip_prefix(src).unwrap().with_extension("");
                let mut module: Segments = relative.iter().map(|part| part.display().to_string()).collect();
                module.pop_if(|name| name == "mod" || name == "lib");
                files.insert(module, SourceFile::read(&path));
            }
        }
        Self(files)
    }

    fn imports_of(&self, module: &Segments) -> BTreeSet<Segments> {
        let file = &self.0[module];
        let is_import = |it: &&Use| !it.is_public || file.paths.iter().any(|path| path[0] == it.name);
        let uses = file.uses.iter().filter(is_import).map(|it| &it.path);
        let paths = uses.chain(file.paths.iter().filter(|path| path.len() > 1));
        let targets = paths.filter_map(|path| self.resolve(module, path, 0));
        targets.filter(|target| target != module && self.0.contains_key(target)).collect()
    }

    /// The module that defines what `path` names in the module `from`. `None` if it is in another crate.
    fn resolve(&self, from: &[String], path: &[String], hops: usize) -> Option<Segments> {
        // Globs can lead round and round.
        const MAX_HOPS: usize = 8;
        let child = |module: &[String], name: &String| {
            Some([module, std::slice::from_ref(name)].concat()).filter(|child| self.0.contains_key(child))
        };
        let is_local = ["crate", "super", "self"].contains(&&*path[0]) || child(from, &path[0]).is_some();
        if !is_local || hops > MAX_HOPS {
            return None;
        }
        let mut module = from.to_vec();
        for name in path {
            match (name.as_str(), child(&module, name)) {
                ("crate", _) => module.clear(),
                ("super", _) => drop(module.pop()),
                ("self", _) => {}
                (_, Some(child)) => module = child,
                (_, None) => return self.definition(module, name, hops),
            }
        }
        Some(module)
    }

    /// Follows the `use` by which `module` has `name`, unless it defines it.
    fn definition(&self, module: Segments, name: &String, hops: usize) -> Option<Segments> {
        let defines = |module: &Segments| self.0.get(module).is_some_and(|file| file.defined.contains(name));
        let Some(file) = self.0.get(&module).filter(|_| !defines(&module)) else { return Some(module) };
        if let Some(named) = file.uses.iter().find(|it| it.name == *name) {
            return self.resolve(&module, &named.path, hops + 1);
        }
        let in_glob = |glob: &Use| self.resolve(&module, &[&glob.path, std::slice::from_ref(name)].concat(), hops + 1);
        let found = file.uses.iter().filter(|it| it.name == "*").filter_map(in_glob).find(defines);
        found.or(Some(module))
    }
}

impl SourceFile {
    fn read(path: &Path) -> Self {
        let syntax = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
        let mut file = Self { defined: syntax.items.iter().filter_map(defined_name).collect(), ..Self::default() };
        file.visit_file(&syntax);
        file
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_public: bool) {
        let (last, name) = match tree {
            UseTree::Path(part) => {
                path.push(part.ident.to_string());
                return self.add_use(path, &part.tree, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.add_use(path.clone(), it, is_public));
            }
            UseTree::Name(it) => (Some(&it.ident), it.ident.to_string()),
            UseTree::Rename(it) => (Some(&it.ident), it.rename.to_string()),
            UseTree::Glob(_) => (None, "*".to_owned()),
        };
        path.extend(last.map(ToString::to_string));
        self.uses.push(Use { path, name, is_public });
    }

    /// A macro's input is only tokens, so a path in it is any run of names joined by `::`.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let (mut runs, mut colons) = (Vec::<Segments>::new(), 0);
        for token in tokens {
            match (&token, runs.last_mut()) {
                (TokenTree::Ident(name), Some(run)) if colons == 2 => run.push(name.to_string()),
                (TokenTree::Ident(name), _) => runs.push(vec![name.to_string()]),
                (TokenTree::Group(group), _) => self.add_paths_in(group.stream()),
                _ => {}
            }
            colons = if matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':') { colons + 1 } else { 0 };
        }
        self.paths.extend(runs);
    }
}

impl Visit<'_> for SourceFile {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_paths_in(tokens.clone());
    }

    /// `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let found: BTreeSet<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    found.into_iter().collect()
}

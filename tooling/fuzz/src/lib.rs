//! Properties that each parser must keep for any input. `scripts/fuzz` looks for inputs that break them, and
//! `cargo test` replays the seeds.
//!
//! An input's first line names one of its target's checks, which is given the rest.

mod events;
mod evidence;
mod mcp;
mod plain;
mod policy;
mod runtime;
mod settings;
mod windows;
mod x402;

/// Related parsers that are fuzzed together. Its seeds are in the folder of its name.
pub struct Target {
    name: &'static str,
    checks: &'static [(&'static str, Check)],
}

impl Target {
    /// The target of this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// Panics if `input` breaks a property, and otherwise says whether the parser accepted it.
    pub fn check(&self, input: &[u8]) -> bool {
        let run = |(name, check): &(&str, Check)| check(input.strip_prefix(name.as_bytes())?.strip_prefix(b"\n")?);
        self.checks.iter().find_map(run).is_some()
    }
}

/// Gives `None` for input that was refused.
type Check = fn(&[u8]) -> Option<()>;

static TARGETS: [Target; 5] = [
    Target {
        name: "calls",
        checks: &[
            ("json", mcp::strict_json),
            ("message", mcp::message),
            ("name", mcp::name_header),
            ("reply", mcp::reply),
            ("events", events::stream),
            ("path", plain::path),
            ("request", plain::request),
        ],
    },
    Target {
        name: "x402",
        checks: &[
            ("header", x402::base64_header),
            ("terms", x402::terms),
            ("challenge", x402::challenge),
            ("payment", x402::payment),
            ("payment-v1", x402::payment_v1),
            ("verdict", x402::verdict),
            ("settlement", x402::settlement),
            ("supported", x402::supported),
        ],
    },
    Target {
        name: "settings",
        checks: &[
            ("yaml", settings::yaml),
            ("amount", settings::amount),
            ("address", settings::address),
            ("asset", settings::asset),
            ("span", settings::span),
            ("size", settings::size),
            ("database", settings::database),
        ],
    },
    Target { name: "policy", checks: &[("policy", policy::file), ("rule", policy::rule)] },
    Target {
        name: "evidence",
        checks: &[
            ("event", evidence::event),
            ("export", evidence::altered_export),
            ("receipt", evidence::altered_receipt),
            ("token", evidence::altered_token),
            ("keys", evidence::keys),
        ],
    },
];

#[test]
fn every_check_accepts_a_seed_and_no_seed_breaks_a_property() {
    for target in &TARGETS {
        let folder = std::fs::read_dir(format!("{}/seeds/{}", env!("CARGO_MANIFEST_DIR"), target.name)).unwrap();
        let mut accepted: Vec<_> = folder.map(|seed| std::fs::read(seed.unwrap().path()).unwrap()).collect();
        accepted.retain(|seed| target.check(seed));
        for (name, _) in target.checks {
            assert!(accepted.iter().any(|seed| seed.starts_with(format!("{name}\n").as_bytes())), "{name}");
        }
    }
}

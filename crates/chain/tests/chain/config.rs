//! The `networks:` section.

use bursar_chain::{Config, Finality};
use bursar_config::{Problems, parse};
use bursar_money::Network;

#[test]
fn finality_is_finalized_unless_it_is_lowered() {
    let yaml = "eip155:1: {rpc: 'http://127.0.0.1:1/apikey'}\neip155:2: {rpc: 'http://127.0.0.1:2', finality: latest}";
    let config: Config = parse(yaml).unwrap();
    let chains = config.resolve(&mut Problems::default());

    assert_eq!(chains.get(Network::new(1)).unwrap().finality(), Finality::Finalized);
    assert_eq!(chains.get(Network::new(2)).unwrap().finality(), Finality::Latest);
    assert!(!format!("{config:?}").contains("apikey"));
}

#[test]
fn every_fault_is_reported_at_its_key() {
    let mut problems = Problems::default();
    parse::<Config>("eip155:1: {rpc: 'wss://node/apikey', pollInterval: 0s}").unwrap().resolve(&mut problems);

    let paths: Vec<_> = problems.iter().map(|problem| problem.path.as_str()).collect();
    assert_eq!(paths, ["eip155:1.pollInterval", "eip155:1.rpc"]);
    assert!(!problems.to_string().contains("apikey"));
    assert!(parse::<Config>("eip155:1: {rpc: 'http://127.0.0.1:1', logRange: 0}").is_err());
}

#[test]
fn a_network_may_have_several_urls_and_a_bad_one_is_named_by_its_place() {
    let resolve = |rpc: &str, problems: &mut Problems| {
        parse::<Config>(&format!("eip155:1: {{rpc: {rpc}}}")).unwrap().resolve(problems)
    };
    let mut problems = Problems::default();
    let chains = resolve("['http://127.0.0.1:1', 'http://127.0.0.1:2']", &mut problems);
    assert_eq!(chains.get(Network::new(1)).unwrap().providers().len(), 2);

    resolve("['http://127.0.0.1:1', 'wss://node/apikey']", &mut problems);
    resolve("[]", &mut problems);
    assert_eq!(Vec::from_iter(problems.iter().map(|it| it.path.as_str())), ["eip155:1.rpc[1]", "eip155:1.rpc"]);
    assert!(!problems.to_string().contains("apikey"));
}

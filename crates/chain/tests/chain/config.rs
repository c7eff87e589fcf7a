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

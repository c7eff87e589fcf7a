# Submits the paywall's authorizations on chain, and pays the gas.
dataDir: /var/lib/bursar/facilitator

networks:
  eip155:84532:
    rpc: { file: rpc.url }
    finality: finalized

facilitator:
  port: 4025
  bind: 127.0.0.1
  tls: { cert: { file: tls.pem }, key: { file: tls.key }, clientCa: { file: ca.pem } }
  callers: [{ name: paywall, certificateName: paywall }]
  key: { file: relayer.key }
  assets: [eip155:84532/USDC]
  payees: ["0x1111111111111111111111111111111111111111"]

telemetry:
  metrics:
    port: 9465
    bind: 127.0.0.1
    tls: { cert: { file: tls.pem }, key: { file: tls.key } }
    callers: [{ name: prometheus, token: { file: metrics.token } }]
  # traces: { url: https://COLLECTOR:4318, serviceName: bursar-facilitator }

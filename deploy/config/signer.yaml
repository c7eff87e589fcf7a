# Holds the payment key, and limits that no approval can raise. It reads no chain.
dataDir: /var/lib/bursar/signer

signer:
  port: 4040
  bind: 127.0.0.1
  tls: { cert: { file: tls.pem }, key: { file: tls.key }, clientCa: { file: ca.pem } }
  callers: [{ name: gateway, certificateName: gateway }]
  key: { file: payer.key }           # or a keystore or a device: see docs/signer.md
  receiptKeys: { file: receipt.jwks.json }
  assets: [eip155:84532/USDC]
  payees: ["0x1111111111111111111111111111111111111111"]
  maxPerPayment: $0.10
  maxPerDay: $50

telemetry:
  metrics:
    port: 9463
    bind: 127.0.0.1
    tls: { cert: { file: tls.pem }, key: { file: tls.key } }
    callers: [{ name: prometheus, token: { file: metrics.token } }]
  # traces: { url: https://COLLECTOR:4318, serviceName: bursar-signer }

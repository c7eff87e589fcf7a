# Decides, reserves budget and signs receipts. Operators' reports and controls are served beside its ledger.
dataDir: /var/lib/bursar/authority

networks:
  eip155:84532:
    rpc: { file: rpc.url }
    finality: finalized

authority:
  port: 4030
  bind: 127.0.0.1
  tls: { cert: { file: tls.pem }, key: { file: tls.key }, clientCa: { file: ca.pem } }
  callers: [{ name: gateway, certificateName: gateway }]
  policy: policy.yaml
  receiptKey: { file: receipt.jwk }
  agents:
    issuer: urn:bursar:local
    audiences: [https://127.0.0.1:3000/mcp]
    jwks: { file: issuer.jwks.json }

admin:
  port: 4050
  bind: 127.0.0.1
  tls: { cert: { file: tls.pem }, key: { file: tls.key } }
  users: [{ name: admin, role: approver, token: { file: admin.token } }]

telemetry:
  metrics:
    port: 9462
    bind: 127.0.0.1
    tls: { cert: { file: tls.pem }, key: { file: tls.key } }
    callers: [{ name: prometheus, token: { file: metrics.token } }]
  # traces: { url: https://COLLECTOR:4318, serviceName: bursar-authority }

# The agents' only way out. It holds no payment key and approves nothing.
dataDir: /var/lib/bursar/gateway

gateway:
  port: 3000
  bind: 127.0.0.1
  tls: { cert: { file: tls.pem }, key: { file: tls.key } }
  policies:
    mcpAuthentication:               # name your identity provider here, and in the authority's file
      issuer: urn:bursar:local
      audiences: [https://127.0.0.1:3000/mcp]
      jwks: { file: issuer.jwks.json }
  targets:
    - name: vendor
      mcp: { host: "https://127.0.0.1:4021/mcp" }
      tls: { ca: { file: ca.pem } }
  payments:
    policy: policy.yaml
    receiptKeys: { file: receipt.jwks.json }
    authority:
      url: https://127.0.0.1:4030
      tls: { ca: { file: ca.pem }, cert: { file: tls.pem }, key: { file: tls.key } }
    signer:
      url: https://127.0.0.1:4040
      tls: { ca: { file: ca.pem }, cert: { file: tls.pem }, key: { file: tls.key } }

telemetry:
  metrics:
    port: 9461
    bind: 127.0.0.1
    tls: { cert: { file: tls.pem }, key: { file: tls.key } }
    callers: [{ name: prometheus, token: { file: metrics.token } }]
  # traces: { url: https://COLLECTOR:4318, serviceName: bursar-gateway }

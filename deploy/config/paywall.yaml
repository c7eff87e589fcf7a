# Charges for the tools of an MCP server.
dataDir: /var/lib/bursar/paywall

networks:
  eip155:84532:
    rpc: { file: rpc.url }
    finality: finalized

sampleTools:                         # remove this, and name your own server as the upstream
  port: 9000

paywall:
  port: 4021
  bind: 127.0.0.1
  tls: { cert: { file: tls.pem }, key: { file: tls.key } }
  publicUrl: https://127.0.0.1:4021  # as buyers reach it
  upstream: { url: "http://127.0.0.1:9000/mcp" }
  facilitator:
    url: https://127.0.0.1:4025
    tls: { ca: { file: ca.pem }, cert: { file: tls.pem }, key: { file: tls.key } }
  accepts:
    - { network: "eip155:84532", asset: USDC, payTo: "0x1111111111111111111111111111111111111111" }
  prices:
    "*": $0.001

admin:
  port: 4051
  bind: 127.0.0.1
  tls: { cert: { file: tls.pem }, key: { file: tls.key } }
  users: [{ name: admin, role: approver, token: { file: admin.token } }]

telemetry:
  metrics:
    port: 9464
    bind: 127.0.0.1
    tls: { cert: { file: tls.pem }, key: { file: tls.key } }
    callers: [{ name: prometheus, token: { file: metrics.token } }]
  # traces: { url: https://COLLECTOR:4318, serviceName: bursar-paywall }

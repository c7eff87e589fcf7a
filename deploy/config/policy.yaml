# The authority and the gateway each have a copy. Whatever no rule permits is denied.
assets: [eip155:84532/USDC]
maxValidity: 5m

payees:
  vendor: ["0x1111111111111111111111111111111111111111"]

rules:
  - name: every-agent
    when: has(jwt.sub)
    ceiling: $0.10

budgets:
  - { name: agent-daily, per: agent, limit: $5, window: day }
  - { name: everyone-monthly, limit: $500, window: month }

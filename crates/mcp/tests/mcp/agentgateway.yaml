mcp:
  port: 3000
  policies:
    mcpAuthentication:
      mode: strict
      issuer: https://id.example/realms/agents
      audiences: [https://tools.example/mcp]
      jwks:
        url: https://id.example/realms/agents/protocol/openid-connect/certs
      resourceMetadata:
        resource: https://tools.example/mcp
    mcpAuthorization:
      rules:
      - 'has(jwt.dept) && jwt.dept == "eng"'
  targets:
  - name: paid-tools
    mcp:
      host: https://resource.internal.example/mcp
    policies:
      backendAuth:
        passthrough: {}

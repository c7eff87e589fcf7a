# For `bursar token`, until an identity provider takes over. No service reads this folder.
localIssuer:
  key: { file: issuer.jwk }
  issuer: urn:bursar:local
  audiences: [https://127.0.0.1:3000/mcp]

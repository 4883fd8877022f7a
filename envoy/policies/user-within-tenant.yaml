# No user can spend all of a tenant's allowance, and a refused request costs neither of them.
domain: saas
rules:
  - name: per-user
    key: [jwt.tenant, jwt.sub]
    onMissingKey: deny
    limit: 30
    per: 1m
  - name: per-tenant
    key: jwt.tenant
    onMissingKey: deny
    limit: 50
    per: 1m

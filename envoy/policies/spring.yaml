# Shares its allowance with the route `orders` of a Spring Cloud Gateway that has
# replenishRate 10 and burstCapacity 20, and whose KeyResolver returns the X-User header.
domain: shop
responseHeaders: springCloudGateway
rules:
  - name: orders
    match: {path: {prefix: /orders}}
    key: header.x-user
    onMissingKey: deny
    algorithm: springCloudGateway
    routeId: orders
    limit: 10
    per: 1s
    burst: 20

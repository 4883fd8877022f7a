# Per client address, behind a load balancer. Health checks are not limited.
domain: site
clientIp:
  trustedProxies: [10.0.0.0/8]
rules:
  - name: per-ip
    except: {path: /healthz}
    key: ip
    limit: 60
    per: 1m
    burst: 20

# Printed by: weir istio envoy/policy.yaml --image oci://registry.example.com/weir:0.2.0 --namespace shop --for sidecar --selector app=orders --redis rediss://weir@redis.example.com --redis-secret redis/password
# Merge this into the workload's Deployment. Its proxy then keeps the way to Redis while it
# drains, and reports Envoy's stats about Redis. Do it first: Envoy rejects the cluster until
# the Secret is mounted.
#
#   spec:
#     template:
#       metadata:
#         annotations:
#           proxy.istio.io/config: "{\"runtimeValues\":{\"redis.drain_close_enabled\":\"0\"},\"proxyStatsMatcher\":{\"inclusionPrefixes\":[\"cluster.weir\"]}}"
#           sidecar.istio.io/userVolume: "{\"weir-redis\":{\"secret\":{\"secretName\":\"redis\"}}}"
#           sidecar.istio.io/userVolumeMount: "{\"weir-redis\":{\"mountPath\":\"/etc/weir/redis\",\"readOnly\":true}}"
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: weir-shop
  namespace: shop
spec:
  workloadSelector:
    labels:
      app: orders
  configPatches:
  - applyTo: CLUSTER
    match:
      context: SIDECAR_INBOUND
    patch:
      operation: ADD
      value:
        name: weir-shop_shop_redis
        type: STRICT_DNS
        dns_lookup_family: V4_PREFERRED
        dns_refresh_rate: 2s
        load_assignment:
          cluster_name: weir-shop_shop_redis
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: redis.example.com
                    port_value: 6379
        connect_timeout: 1s
        health_checks:
        - tcp_health_check:
            send:
              text: 2a310d0a24340d0a515549540d0a
            receive:
            - text: 2b4f4b0d0a
          reuse_connection: false
          initial_jitter: 0.01s
          timeout: 1s
          healthy_threshold: 1
          unhealthy_interval: 0.5s
          no_traffic_interval: 0.5s
          interval: 60s
          no_traffic_healthy_interval: 60s
          unhealthy_threshold: 1000000
        common_lb_config:
          healthy_panic_threshold:
            value: 0
        ignore_health_on_host_removal: true
        typed_extension_protocol_options:
          envoy.filters.network.redis_proxy:
            "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProtocolOptions
            auth_password:
              filename: /etc/weir/redis/password
            auth_username:
              inline_string: weir
        transport_socket:
          name: envoy.transport_sockets.tls
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
            common_tls_context:
              tls_params:
                tls_maximum_protocol_version: TLSv1_3
              validation_context:
                trusted_ca:
                  filename: /etc/ssl/certs/ca-certificates.crt
                match_typed_subject_alt_names:
                - san_type: DNS
                  matcher:
                    exact: redis.example.com
            sni: redis.example.com
        alt_stat_name: weir-shop_shop_redis;
  - applyTo: CLUSTER
    match:
      context: SIDECAR_INBOUND
    patch:
      operation: ADD
      value:
        name: weir-shop_shop
        upstream_config:
          name: envoy.upstreams.http.tcp
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.upstreams.http.tcp.v3.TcpConnectionPoolProto
        load_assignment:
          cluster_name: weir-shop_shop
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  envoy_internal_address:
                    server_listener_name: weir-shop_shop_bridge
        alt_stat_name: weir-shop_shop;
  - applyTo: LISTENER
    match:
      context: SIDECAR_INBOUND
    patch:
      operation: ADD
      value:
        name: weir-shop_shop_bridge
        internal_listener: {}
        drain_type: MODIFY_ONLY
        filter_chains:
        - filters:
          - name: weir-shop_shop_bridge
            config_discovery:
              config_source:
                ads: {}
                resource_api_version: V3
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
              - type.googleapis.com/envoy.extensions.filters.network.rbac.v3.RBAC
          - name: envoy.filters.network.redis_proxy
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
              stat_prefix: weir-shop_shop
              settings:
                op_timeout: 3s
                enable_hashtagging: true
                enable_redirection: false
              prefix_routes:
                catch_all_route:
                  cluster: weir-shop_shop_redis
        stat_prefix: weir-shop_shop_worker_bridge
  - applyTo: EXTENSION_CONFIG
    match:
      context: SIDECAR_INBOUND
    patch:
      operation: ADD
      value:
        name: weir-shop_shop_bridge
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          config:
            name: weir-shop_shop_bridge
            vm_config:
              vm_id: weir-shop_shop_bridge
              runtime: envoy.wasm.runtime.v8
              code:
                remote:
                  http_uri:
                    uri: oci://registry.example.com/weir:0.2.0
                    cluster: _
                    timeout: 30s
                  sha256: nil
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: bridge
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: weir-shop
  namespace: shop
spec:
  selector:
    matchLabels:
      app: orders
  phase: AUTHZ
  match:
  - mode: SERVER
  url: oci://registry.example.com/weir:0.2.0
  failStrategy: FAIL_CLOSE
  pluginConfig:
    domain: shop
    rules:
    - name: per-user
      match:
        path:
          prefix: /api/
      key: header.x-user
      limit: 5
      per: 1m
    redis:
      envoyCluster: weir-shop_shop

# Printed by: weir envoy envoy/policy.yaml --listen 127.0.0.1:8080 --upstream 127.0.0.1:3000 --admin 127.0.0.1:9901 --redis redis://127.0.0.1:6379 --wasm /usr/local/lib/weir/weir.wasm
static_resources:
  listeners:
  - name: ingress
    address:
      socket_address:
        address: "127.0.0.1"
        port_value: 8080
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: ingress
          use_remote_address: true
          http_filters:
          - name: weir
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: weir
                vm_config:
                  vm_id: weir
                  runtime: envoy.wasm.runtime.v8
                  code:
                    local:
                      filename: /usr/local/lib/weir/weir.wasm
                configuration:
                  "@type": type.googleapis.com/google.protobuf.StringValue
                  value: |-
                    {
                      "domain": "shop",
                      "rules": [
                        {
                          "name": "per-user",
                          "match": {
                            "path": {
                              "prefix": "/api/"
                            }
                          },
                          "key": "header.x-user",
                          "limit": 5,
                          "per": "1m"
                        }
                      ]
                    }
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          upgrade_configs:
          - upgrade_type: websocket
          route_config:
            virtual_hosts:
            - name: all
              domains:
              - "*"
              routes:
              - name: default
                match:
                  prefix: /
                route:
                  cluster: upstream
                  timeout: 0s
  - name: weir_bridge
    internal_listener: {}
    drain_type: MODIFY_ONLY
    filter_chains:
    - filters:
      - name: weir_bridge
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          config:
            name: weir_bridge
            vm_config:
              vm_id: weir_bridge
              runtime: envoy.wasm.runtime.v8
              code:
                local:
                  filename: /usr/local/lib/weir/weir.wasm
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: bridge
      - name: envoy.filters.network.redis_proxy
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
          stat_prefix: weir
          settings:
            op_timeout: 3s
            enable_hashtagging: true
            enable_redirection: false
          prefix_routes:
            catch_all_route:
              cluster: weir_redis
  clusters:
  - name: upstream
    type: STATIC
    load_assignment:
      cluster_name: upstream
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: "127.0.0.1"
                port_value: 3000
    circuit_breakers:
      thresholds:
      - max_connections: 65536
        max_pending_requests: 65536
        max_requests: 65536
  - name: weir
    upstream_config:
      name: envoy.upstreams.http.tcp
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.tcp.v3.TcpConnectionPoolProto
    load_assignment:
      cluster_name: weir
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              envoy_internal_address:
                server_listener_name: weir_bridge
  - name: weir_redis
    type: STATIC
    load_assignment:
      cluster_name: weir_redis
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: "127.0.0.1"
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
bootstrap_extensions:
- name: envoy.bootstrap.internal_listener
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener
    buffer_size_kb: 64
layered_runtime:
  layers:
  - name: weir
    static_layer:
      redis.drain_close_enabled: 0
admin:
  address:
    socket_address:
      address: "127.0.0.1"
      port_value: 9901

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
                  environment_variables:
                    host_env_keys:
                    - HOSTNAME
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
                  inline_bytes: AGFzbQEAAAABRgtgBH9/f38AYAV/f39/fwF/YAF/AX9gBH9/f38Bf2ACf38Bf2AAAGABfwBgA39/fwBgAn9/AGAGf39/f39/AGADf39/AX8CVAMDZW52FnByb3h5X2dldF9idWZmZXJfYnl0ZXMAAQNlbnYScHJveHlfY2xvc2Vfc3RyZWFtAAIDZW52FnByb3h5X3NldF9idWZmZXJfYnl0ZXMAAQMdHAMEAAUGBgcHAAcGBggABgYHCQgJBQYKAgUFCgAEBQFwAQMDBQMBAAEGCAF/AUGAgAELB4UBBgZtZW1vcnkCABdwcm94eV9hYmlfdmVyc2lvbl8wXzJfMQAXD3Byb3h5X29uX2RlbGV0ZQAYGHByb3h5X29uX2Rvd25zdHJlYW1fZGF0YQAZGHByb3h5X29uX21lbW9yeV9hbGxvY2F0ZQAaFnByb3h5X29uX3Vwc3RyZWFtX2RhdGEAHQkIAQBBAQsCEAsK6yocbwEBfwJAIAIgAxCEgICAACIERQ0AAkAgAyABIAMgAUkbIgNFDQAgBCAAIAP8CgAAC0EgIAIgASACIAFLGyIBQRAgAUEQSxtBf2pna0ECdCIBKAKYgIGAACEDIAEgADYCmICBgAAgACADNgIACyAEC8QBAQV/QSAgACABIAAgAUsbIgFBECABQRBLG0F/amciAmsiA0ECdCIBQZiAgYAAaiEAAkACQCABKAKYgIGAACIBDQBBACEBQX8gAnYiAkEBaiIEQRB2IARB/v8DcUEAR2oiBUAAIgZBf0YNASAFQRB0IgEgA3YgASACcUEAR2ohAiAGQRB0IQEDQCAAKAIAIQMgACABNgIAIAEgAzYCACABIARqIQEgAkF/aiICDQALIAAoAgAhAQsgACABKAIANgIACyABC58FAQZ/I4CAgIAAQRBrIgQkgICAgABBACEFAkBBACgCiICBgAANAEEAQX82AoiAgYAAQQAoApSAgYAAIgZBMGwhB0EAKAKQgIGAACEIAkACQANAIAcgBUYNASAIIAVqIQkgBUEwaiEFIAkoAgAgAEcNAAwCCwsCQCAGQQAoAoyAgYAARw0AEIaAgIAAQQAoApCAgYAAIQgLIAggBkEwbGoiBUEANgIsIAVCATcCJCAFQgA3AhwgBUIENwIUIAVCADcCDCAFQoCAgIAQNwIEIAUgADYCAEEAIAZBAWoiBjYClICBgABBACgCkICBgAAhCAsgBkEwbCEFIAhBUGohCQJAAkADQCAFRQ0BIAVBUGohBSAJQTBqIgkoAgAgAEcNAAsgCSgCBEGAgICAeEYNAEEAIQUgBEEANgIMIARBADYCACABQQAgAiAEQQxqIAQQgICAgAAaQQEhACAEIAlBBGoiByAEKAIMIglBASAJGyIIIAQoAgBBACAJGyIJIAMRgICAgACAgICAAAJAAkAgBCgCACIGQYCAgIB4Rw0AIAcQh4CAgAAgB0GAgICAeDYCAEECEIGAgIAAGkEAIQcMAQsgBCgCCCEHIAQoAgQhACAGIQULAkACQCAJRQ0AQSAgCUEQIAlBEEsbQX9qZyIJayEGIAlFDQEgBkECdCIJKAKYgIGAACEGIAkgCDYCmICBgAAgCCAGNgIACyABQQAgAiAAIAcQgoCAgAAaIAVFDQJBICAFQRAgBUEQSxtBf2pna0ECdCIFKAKYgIGAACEJIAUgADYCmICBgAAgACAJNgIADAILIAYQiICAgAAACyABQQAgAkEBQQAQgoCAgAAaC0EAQQAoAoiAgYAAQQFqNgKIgIGAAAsgBEEQaiSAgICAAAthAQJ/I4CAgIAAQRBrIgAkgICAgAAgAEEIakGMgIGAAEEAKAKMgIGAAEEBQQRBMBCUgICAAAJAIAAoAggiAUGBgICAeEYNACABIAAoAgwQlYCAgAAACyAAQRBqJICAgIAAC/UBAQN/AkACQCAAKAIAIgFBgICAgHhGDQACQCABRQ0AQSAgAUEQIAFBEEsbQX9qZ2tBAnQiASgCmICBgAAhAiABIAAoAgQiAzYCmICBgAAgAyACNgIACwJAIAAoAgwiAUUNAEEgIAFBAnQiAUEQIAFBEEsbQX9qZyIBayECIAFFDQIgAkECdCIBKAKYgIGAACECIAEgACgCECIDNgKYgIGAACADIAI2AgALIAAoAhwiAUUNAEEgIAFBECABQRBLG0F/amdrQQJ0IgEoApiAgYAAIQIgASAAKAIgIgA2ApiAgYAAIAAgAjYCAAsPCyACEIiAgIAAAAsJABCcgICAAAALmwIBBH8jgICAgABBIGsiAySAgICAACADIAEgAhCKgICAACADLQAEIQQCQAJAIAMoAgAiBUEDRw0AIABBAzYCACAAIAQ6AAQMAQsgAyADKAAINgAbIAMgAygABTYCGCADKAIMIQIgAygCECEBIAMoAhQhBgJAA0ACQCACDQAgACADKAAbNgAIIAAgAygCGDYABSAAIAY2AhAgACABNgIMIAAgBDoABCAAIAU2AgAMAwsgAyABIAYQioCAgAAgAygCAEEDRg0BIAMoAhQhBiADKAIQIQEgAiADKAIMakF/aiICQYGAgAhJDQALIABBAzYCACAAQQE6AAQMAQsgAy0ABCECIABBAzYCACAAIAI6AAQLIANBIGokgICAgAAL0QYBCH8CQCACDQAgAEEDNgIAIABBADoABA8LIAEtAAAhA0F8IQQCQANAIAQiBUGEgIGAAGotAAAgA0YiBg0BIAVBAWohBCAFDQALCwJAIAYNACAAQQM2AgAgAEEBOgAEDwsgAkF/aiEHIAFBAWohCEEAIQRBASEFAkACQAJAAkACQAJAAkACQAJAAkACQAJAAkACQAJAAkADQCAEIQYgAiAFRg0BIAEgBWotAAAhCQJAIAVBgCBGDQAgBUEBaiEFIAYgCUENRyIKaiEEIAoNAQsLIAlBDUcNAEEAIQUgByAGSQ0PIAggBmohBAJAIAcgBmsiCUEBSw0AIAlBAXFFDRAgBC0AAEENRg0QDA8LIAQtAABBDUcNDiAELQABQQpHDQ4gCUF+aiEJIARBAmohCiADQVZqDgQEDQ0CAQsCQCACQYEgSQ0AIABBAzYCACAAQQE6AAQPCyAAQQM2AgAgAEEAOgAEDwsgA0EkRg0BDAsLIAAgCTYCFCAAIAo2AhAgAEEANgIMIAAgBjYCCCAAIAg2AgQgAEEBNgIADwsCQCAGQQJHDQAgCC8AAEGt4gBGDQoLQQAhBUEAIQQDQCAGIAVGDQIgCCAFai0AAEFQaiIDQQlLDQMgBUEBaiEFIAMgBEEKbGoiBEGAgIAITQ0ADAMLCwJAIAZBAkcNACAILwAAQa3iAEYNCQtBACEFQQAhBANAIAYgBUYNBCAIIAVqLQAAQVBqIgNBCUsNBSAFQQFqIQUgAyAEQQpsaiIEQYCAgAhNDQAMBQsLIAYNAQsgAEEDNgIAIABBAToABA8LQQAhBSAJIARJDQQgCiAEaiEDAkAgCSAEayIGQQFLDQAgBkEBcUUNBSADLQAAQQ1GDQUMBAsgAy0AAEENRw0DIAMtAAFBCkcNAyAAQQA2AgwgACAENgIIIAAgCjYCBCAAQQA2AgAgACAGQX5qNgIUIAAgA0ECajYCEA8LIAYNAQsgAEEDNgIAIABBAToABA8LIAAgCTYCFCAAIAo2AhAgACAENgIMIABBAjYCAA8LQQEhBQsgAEEDNgIAIAAgBToABA8LIAAgCTYCFCAAIAo2AhAgAEEANgIMIABBAjYCAA8LQQEhBQsgAEEDNgIAIAAgBToABAv/BQEFfyOAgICAAEEgayIEJICAgIAAIAFBHGoiBSACIAMQjICAgAAgBEEANgIIIARCgICAgBA3AgACQAJAAkAgASgCJCICIAEoAigiA0kNACACIANrIgZFDQAgASgCICADaiEHAkADQAJAAkACQCABKAIYDQAgAEGAgICAeDYCAAwBCyABKAIQIQggASgCDCEDIAEoAhQhAiAEQQxqIAcgBhCJgICAACAEKAIMQQNHDQEgBC0AEEUNAyAAQYCAgIB4NgIACyAEKAIAIgFFDQVBICABQRAgAUEQSxtBf2pna0ECdCIBKAKYgIGAACEDIAEgBCgCBCICNgKYgIGAACACIAM2AgAMBQsgASABKAIkIAQoAhxrNgIoIAggAkEAIAMgAiADSRtrQQJ0aiIDIAMoAgBBf2oiAzYCAAJAAkAgA0UNACABKAIoIQMMAQsCQCABKAIYIgNFDQAgASADQX9qNgIYIAEgASgCFEEBaiIDQQAgASgCDCICIAMgAkkbazYCFAsCQCAEKAIIIgMgBCgCAEcNACAEEI2AgIAACyAEKAIEIANqQQA6AAAgBCADQQFqNgIIIAQgASgCKCIDQf+B/AdxQQh4IANBGHhB/4H8B3FyNgIMIAQgBEEMakEEEIyAgIAAIAEoAiQiBiABKAIoIgJJDQRBACEDIAFBADYCJCAEIAI2AhggBCAFNgIUIAQgBiACazYCHCAEIAEoAiAiBjYCDCAEIAYgAmo2AhAgBCAGIAIQjICAgAAgBEEMahCOgICAACABQQA2AigLIAEoAiQiAiADSQ0CIAEoAiAgA2ohByACIANrIgYNAAwCCwsgASgCJCECCwJAIAJBgICACEsNACAAIAQoAgg2AgggACAEKQIANwIADAILIABBgICAgHg2AgAgBCgCACIBRQ0BQSAgAUEQIAFBEEsbQX9qZ2tBAnQiASgCmICBgAAhAyABIAQoAgQiAjYCmICBgAAgAiADNgIADAELIAIgBhCPgICAAAALIARBIGokgICAgAALWAEBfwJAAkACQCACIAAoAgAgACgCCCIDa00NACAAIAMgAhCTgICAACAAKAIIIQMMAQsgAkUNAQsgAkUNACAAKAIEIANqIAEgAvwKAAALIAAgAyACajYCCAt7AQN/I4CAgIAAQRBrIgEkgICAgAAgAUEEaiAAKAIAIgIgACgCBCACQQF0IgJBCCACQQhLGyICEJ6AgIAAAkAgASgCBEEBRw0AIAEoAgggASgCDBCVgICAAAALIAEoAgghAyAAIAI2AgAgACADNgIEIAFBEGokgICAgAALvwEBBH8gACgCBCEBIAAoAgAhAiAAQoGAgIAQNwIAIAAoAhAhAwJAAkACQAJAAkAgASACRg0AIANFDQQgACgCDCICIAAoAggiACgCCCIBRw0BDAMLIANFDQMgACgCDCICIAAoAggiACgCCCIBRg0BIANFDQEgACgCBCIEIAFqIAQgAmogA/wKAAAMAQsgA0UNASAAKAIEIgQgAWogBCACaiAD/AoAAAwBCyAAIAEgA2o2AggPCyAAIAEgA2o2AggLCwkAEJyAgIAAAAu6BAEIfyOAgICAAEEgayIEJICAgIAAIAEgAiADEIyAgIAAIAEoAgQhBSABKAIIIQZBACEDIARBADYCCCAEQoCAgIAQNwIAAkACQAJAAkAgBkEETQ0AIAFBDGohByABKAIYIQgDQCAFLQAADQIgBSgAASIDQf+B/AdxQQh4IANBGHhB/4H8B3FyIglB////d2pBgICAeEkNAiAIQf8fSw0CAkAgBkF7aiIDIAlJDQAgAyAJayEGIAVBBWoiCiAJaiEFQQAhCyAKIQMgCSECA0AgBEEMaiADIAIQiYCAgAAgBCgCDEEDRg0EIAtBAWohCyAEKAIYIQMgBCgCHCICDQALIAghAwJAIAggBygCACICRw0AIAcQkYCAgAAgASgCDCECIAEoAhghAwsgASADQQFqIgg2AhggASgCECABKAIUIANqIgNBACACIAMgAkkba0ECdGogCzYCACAEIAogCRCMgICAACAGQQRLDQELCyABKAIIIgIgBmshAyACIAZJDQMgASgCBCEFCyABQQA2AgggBCAGNgIcIAQgATYCFCAEIAU2AgwgBCADNgIYIAQgBSADajYCECAEQQxqEI6AgIAAIAAgBCgCCDYCCCAAIAQpAgA3AgAMAQsgAEGAgICAeDYCACAEKAIAIgNFDQBBICADQRAgA0EQSxtBf2pna0ECdCIDKAKYgIGAACECIAMgBCgCBCILNgKYgIGAACALIAI2AgALIARBIGokgICAgAAPCyADIAIQj4CAgAAAC6gBAQV/IAAoAgAhASAAEJKAgIAAAkAgACgCCCICIAEgACgCDCIDa00NACAAKAIAIQQCQAJAIAEgAmsiBSADIAVrIgNNDQAgBCABayADTw0BCyAEIAVrIQECQCAFQQJ0IgNFDQAgACgCBCIFIAFBAnRqIAUgAkECdGogA/wKAAALIAAgATYCCA8LIANBAnQiAkUNACAAKAIEIgAgAUECdGogACAC/AoAAAsLWQEBfyOAgICAAEEQayIBJICAgIAAIAFBCGogACAAKAIAQQFBBEEEEJSAgIAAAkAgASgCCCIAQYGAgIB4Rg0AIAAgASgCDBCVgICAAAALIAFBEGokgICAgAALVgEBfyOAgICAAEEQayIDJICAgIAAIANBCGogACABIAJBAUEBEJSAgIAAAkAgAygCCCICQYGAgIB4Rg0AIAIgAygCDBCVgICAAAALIANBEGokgICAgAALwwEBAX8jgICAgABBEGsiBiSAgICAAAJAAkACQCADIAJqIgIgA08NAEEAIQMMAQsgBkEEaiABKAIAIgMgASgCBCACIANBAXQiAyACIANLGyIDQQhBBCAFQQFGGyICIAMgAksbIgMgBCAFEJaAgIAAAkAgBigCBEEBRw0AIAYoAgwhAiAGKAIIIQMMAgsgBigCCCECIAEgAzYCACABIAI2AgRBgYCAgHghAwsLIAAgAjYCBCAAIAM2AgAgBkEQaiSAgICAAAsYAAJAIABFDQAQnICAgAAACxCbgICAAAALpgECAn8BfkEBIQZBBCEHAkACQCAFrSADrX4iCEIgiKcNACAIpyIDQYCAgIB4IARrSw0AAkACQAJAAkAgAUUNACACIAEgBWwgBCADEIOAgIAAIQcMAQsCQCADDQAgBCEHDAILIAQgAxCEgICAACEHCyAHDQAgACAENgIEDAELIAAgBzYCBEEAIQYLQQghBwwBC0EAIQMLIAAgB2ogAzYCACAAIAY2AgALAgALggIBBX9BACEBAkBBACgCiICBgAANAEEAQX82AoiAgYAAAkBBACgClICBgAAiAkUNAEEAIQNBACgCkICBgAAiBCEBAkADQCABKAIAIABGDQEgAUEwaiEBIAIgA0EBaiIDRw0AC0EAIQEMAQsgAUEEahCHgICAAAJAIANBAWogAk8NACABQTRqIQEgA0F/cyACaiECA0ACQAJAIAFBfGoiBSgCACAARw0AIAEQh4CAgAAMAQsgBCADQTBsaiAFQTD8CgAAIANBAWohAwsgAUEwaiEBIAJBf2oiAg0ACwtBACADNgKUgIGAAEEAKAKIgIGAAEEBaiEBC0EAIAE2AoiAgYAACwsWACAAQQIgAUGBgICAABCFgICAAEEACzkAAkACQCAAQX9MDQACQCAADQBBAQ8LQQEgABCEgICAACIARQ0BIAAPCxCbgICAAAALEJyAgIAAAAsJABCcgICAAAALAwAACxYAIABBAyABQYKAgIAAEIWAgIAAQQALgwEBAX9BACEEAkACQCADQQBODQBBASEBQQQhAgwBCwJAAkAgAUUNACACIAFBASADEIOAgIAAIQQMAQtBASADEISAgIAAIQQLAkACQCAEDQBBASEBIABBATYCBAwBCyAAIAQ2AgRBACEBC0EIIQIgAyEECyAAIAJqIAQ2AgAgACABNgIACwskAgBBgIABCwUrLTokKgBBiIABCxAAAAAAAAAAAAQAAAAAAAAA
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

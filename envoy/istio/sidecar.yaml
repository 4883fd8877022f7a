# Printed by: weir istio envoy/policy.yaml --image oci://registry.example.com/weir:0.3.0 --namespace shop --for sidecar --selector app=orders --redis rediss://weir@redis.example.com --redis-secret redis/password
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
        wait_for_warm_on_init: false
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
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
              config:
                name: weir-shop_shop_bridge
                vm_config:
                  vm_id: weir-shop_shop_bridge
                  runtime: envoy.wasm.runtime.v8
                  code:
                    local:
                      inline_bytes: AGFzbQEAAAABRgtgBH9/f38AYAV/f39/fwF/YAF/AX9gBH9/f38Bf2ACf38Bf2ABfwBgA39/fwBgAn9/AGAAAGAGf39/f39/AGADf39/AX8CVAMDZW52FnByb3h5X2dldF9idWZmZXJfYnl0ZXMAAQNlbnYScHJveHlfY2xvc2Vfc3RyZWFtAAIDZW52FnByb3h5X3NldF9idWZmZXJfYnl0ZXMAAQMdHAMEBQUFBgYABgUHAAUACAUGCQcJCAUKAggICgAEBQFwAQMDBQMBAAEGCAF/AUGAgAELB4UBBgZtZW1vcnkCABdwcm94eV9hYmlfdmVyc2lvbl8wXzJfMQAXD3Byb3h5X29uX2RlbGV0ZQAYGHByb3h5X29uX2Rvd25zdHJlYW1fZGF0YQAZGHByb3h5X29uX21lbW9yeV9hbGxvY2F0ZQAaFnByb3h5X29uX3Vwc3RyZWFtX2RhdGEAHQkIAQBBAQsCDgoK6yocbwEBfwJAIAIgAxCEgICAACIERQ0AAkAgAyABIAMgAUkbIgNFDQAgBCAAIAP8CgAAC0EgIAIgASACIAFLGyIBQRAgAUEQSxtBf2pna0ECdCIBKAKYgIGAACEDIAEgADYCmICBgAAgACADNgIACyAEC8QBAQV/QSAgACABIAAgAUsbIgFBECABQRBLG0F/amciAmsiA0ECdCIBQZiAgYAAaiEAAkACQCABKAKYgIGAACIBDQBBACEBQX8gAnYiAkEBaiIEQRB2IARB/v8DcUEAR2oiBUAAIgZBf0YNASAFQRB0IgEgA3YgASACcUEAR2ohAiAGQRB0IQEDQCAAKAIAIQMgACABNgIAIAEgAzYCACABIARqIQEgAkF/aiICDQALIAAoAgAhAQsgACABKAIANgIACyABC78BAQR/IAAoAgQhASAAKAIAIQIgAEKBgICAEDcCACAAKAIQIQMCQAJAAkACQAJAIAEgAkYNACADRQ0EIAAoAgwiAiAAKAIIIgAoAggiAUcNAQwDCyADRQ0DIAAoAgwiAiAAKAIIIgAoAggiAUYNASADRQ0BIAAoAgQiBCABaiAEIAJqIAP8CgAADAELIANFDQEgACgCBCIEIAFqIAQgAmogA/wKAAAMAQsgACABIANqNgIIDwsgACABIANqNgIICwv1AQEDfwJAAkAgACgCACIBQYCAgIB4Rg0AAkAgAUUNAEEgIAFBECABQRBLG0F/amdrQQJ0IgEoApiAgYAAIQIgASAAKAIEIgM2ApiAgYAAIAMgAjYCAAsCQCAAKAIMIgFFDQBBICABQQJ0IgFBECABQRBLG0F/amciAWshAiABRQ0CIAJBAnQiASgCmICBgAAhAiABIAAoAhAiAzYCmICBgAAgAyACNgIACyAAKAIcIgFFDQBBICABQRAgAUEQSxtBf2pna0ECdCIBKAKYgIGAACECIAEgACgCICIANgKYgIGAACAAIAI2AgALDwsgAhCHgICAAAALCQAQnICAgAAAC5sCAQR/I4CAgIAAQSBrIgMkgICAgAAgAyABIAIQiYCAgAAgAy0ABCEEAkACQCADKAIAIgVBA0cNACAAQQM2AgAgACAEOgAEDAELIAMgAygACDYAGyADIAMoAAU2AhggAygCDCECIAMoAhAhASADKAIUIQYCQANAAkAgAg0AIAAgAygAGzYACCAAIAMoAhg2AAUgACAGNgIQIAAgATYCDCAAIAQ6AAQgACAFNgIADAMLIAMgASAGEImAgIAAIAMoAgBBA0YNASADKAIUIQYgAygCECEBIAIgAygCDGpBf2oiAkGBgIAISQ0ACyAAQQM2AgAgAEEBOgAEDAELIAMtAAQhAiAAQQM2AgAgACACOgAECyADQSBqJICAgIAAC9EGAQh/AkAgAg0AIABBAzYCACAAQQA6AAQPCyABLQAAIQNBfCEEAkADQCAEIgVBhICBgABqLQAAIANGIgYNASAFQQFqIQQgBQ0ACwsCQCAGDQAgAEEDNgIAIABBAToABA8LIAJBf2ohByABQQFqIQhBACEEQQEhBQJAAkACQAJAAkACQAJAAkACQAJAAkACQAJAAkACQAJAA0AgBCEGIAIgBUYNASABIAVqLQAAIQkCQCAFQYAgRg0AIAVBAWohBSAGIAlBDUciCmohBCAKDQELCyAJQQ1HDQBBACEFIAcgBkkNDyAIIAZqIQQCQCAHIAZrIglBAUsNACAJQQFxRQ0QIAQtAABBDUYNEAwPCyAELQAAQQ1HDQ4gBC0AAUEKRw0OIAlBfmohCSAEQQJqIQogA0FWag4EBA0NAgELAkAgAkGBIEkNACAAQQM2AgAgAEEBOgAEDwsgAEEDNgIAIABBADoABA8LIANBJEYNAQwLCyAAIAk2AhQgACAKNgIQIABBADYCDCAAIAY2AgggACAINgIEIABBATYCAA8LAkAgBkECRw0AIAgvAABBreIARg0KC0EAIQVBACEEA0AgBiAFRg0CIAggBWotAABBUGoiA0EJSw0DIAVBAWohBSADIARBCmxqIgRBgICACE0NAAwDCwsCQCAGQQJHDQAgCC8AAEGt4gBGDQkLQQAhBUEAIQQDQCAGIAVGDQQgCCAFai0AAEFQaiIDQQlLDQUgBUEBaiEFIAMgBEEKbGoiBEGAgIAITQ0ADAULCyAGDQELIABBAzYCACAAQQE6AAQPC0EAIQUgCSAESQ0EIAogBGohAwJAIAkgBGsiBkEBSw0AIAZBAXFFDQUgAy0AAEENRg0FDAQLIAMtAABBDUcNAyADLQABQQpHDQMgAEEANgIMIAAgBDYCCCAAIAo2AgQgAEEANgIAIAAgBkF+ajYCFCAAIANBAmo2AhAPCyAGDQELIABBAzYCACAAQQE6AAQPCyAAIAk2AhQgACAKNgIQIAAgBDYCDCAAQQI2AgAPC0EBIQULIABBAzYCACAAIAU6AAQPCyAAIAk2AhQgACAKNgIQIABBADYCDCAAQQI2AgAPC0EBIQULIABBAzYCACAAIAU6AAQL/wUBBX8jgICAgABBIGsiBCSAgICAACABQRxqIgUgAiADEIuAgIAAIARBADYCCCAEQoCAgIAQNwIAAkACQAJAIAEoAiQiAiABKAIoIgNJDQAgAiADayIGRQ0AIAEoAiAgA2ohBwJAA0ACQAJAAkAgASgCGA0AIABBgICAgHg2AgAMAQsgASgCECEIIAEoAgwhAyABKAIUIQIgBEEMaiAHIAYQiICAgAAgBCgCDEEDRw0BIAQtABBFDQMgAEGAgICAeDYCAAsgBCgCACIBRQ0FQSAgAUEQIAFBEEsbQX9qZ2tBAnQiASgCmICBgAAhAyABIAQoAgQiAjYCmICBgAAgAiADNgIADAULIAEgASgCJCAEKAIcazYCKCAIIAJBACADIAIgA0kba0ECdGoiAyADKAIAQX9qIgM2AgACQAJAIANFDQAgASgCKCEDDAELAkAgASgCGCIDRQ0AIAEgA0F/ajYCGCABIAEoAhRBAWoiA0EAIAEoAgwiAiADIAJJG2s2AhQLAkAgBCgCCCIDIAQoAgBHDQAgBBCMgICAAAsgBCgCBCADakEAOgAAIAQgA0EBajYCCCAEIAEoAigiA0H/gfwHcUEIeCADQRh4Qf+B/AdxcjYCDCAEIARBDGpBBBCLgICAACABKAIkIgYgASgCKCICSQ0EQQAhAyABQQA2AiQgBCACNgIYIAQgBTYCFCAEIAYgAms2AhwgBCABKAIgIgY2AgwgBCAGIAJqNgIQIAQgBiACEIuAgIAAIARBDGoQhYCAgAAgAUEANgIoCyABKAIkIgIgA0kNAiABKAIgIANqIQcgAiADayIGDQAMAgsLIAEoAiQhAgsCQCACQYCAgAhLDQAgACAEKAIINgIIIAAgBCkCADcCAAwCCyAAQYCAgIB4NgIAIAQoAgAiAUUNAUEgIAFBECABQRBLG0F/amdrQQJ0IgEoApiAgYAAIQMgASAEKAIEIgI2ApiAgYAAIAIgAzYCAAwBCyACIAYQjYCAgAAACyAEQSBqJICAgIAAC1gBAX8CQAJAAkAgAiAAKAIAIAAoAggiA2tNDQAgACADIAIQk4CAgAAgACgCCCEDDAELIAJFDQELIAJFDQAgACgCBCADaiABIAL8CgAACyAAIAMgAmo2AggLewEDfyOAgICAAEEQayIBJICAgIAAIAFBBGogACgCACICIAAoAgQgAkEBdCICQQggAkEISxsiAhCegICAAAJAIAEoAgRBAUcNACABKAIIIAEoAgwQlYCAgAAACyABKAIIIQMgACACNgIAIAAgAzYCBCABQRBqJICAgIAACwkAEJyAgIAAAAu6BAEIfyOAgICAAEEgayIEJICAgIAAIAEgAiADEIuAgIAAIAEoAgQhBSABKAIIIQZBACEDIARBADYCCCAEQoCAgIAQNwIAAkACQAJAAkAgBkEETQ0AIAFBDGohByABKAIYIQgDQCAFLQAADQIgBSgAASIDQf+B/AdxQQh4IANBGHhB/4H8B3FyIglB////d2pBgICAeEkNAiAIQf8fSw0CAkAgBkF7aiIDIAlJDQAgAyAJayEGIAVBBWoiCiAJaiEFQQAhCyAKIQMgCSECA0AgBEEMaiADIAIQiICAgAAgBCgCDEEDRg0EIAtBAWohCyAEKAIYIQMgBCgCHCICDQALIAghAwJAIAggBygCACICRw0AIAcQj4CAgAAgASgCDCECIAEoAhghAwsgASADQQFqIgg2AhggASgCECABKAIUIANqIgNBACACIAMgAkkba0ECdGogCzYCACAEIAogCRCLgICAACAGQQRLDQELCyABKAIIIgIgBmshAyACIAZJDQMgASgCBCEFCyABQQA2AgggBCAGNgIcIAQgATYCFCAEIAU2AgwgBCADNgIYIAQgBSADajYCECAEQQxqEIWAgIAAIAAgBCgCCDYCCCAAIAQpAgA3AgAMAQsgAEGAgICAeDYCACAEKAIAIgNFDQBBICADQRAgA0EQSxtBf2pna0ECdCIDKAKYgIGAACECIAMgBCgCBCILNgKYgIGAACALIAI2AgALIARBIGokgICAgAAPCyADIAIQjYCAgAAAC6gBAQV/IAAoAgAhASAAEJKAgIAAAkAgACgCCCICIAEgACgCDCIDa00NACAAKAIAIQQCQAJAIAEgAmsiBSADIAVrIgNNDQAgBCABayADTw0BCyAEIAVrIQECQCAFQQJ0IgNFDQAgACgCBCIFIAFBAnRqIAUgAkECdGogA/wKAAALIAAgATYCCA8LIANBAnQiAkUNACAAKAIEIgAgAUECdGogACAC/AoAAAsLnwUBBn8jgICAgABBEGsiBCSAgICAAEEAIQUCQEEAKAKIgIGAAA0AQQBBfzYCiICBgABBACgClICBgAAiBkEwbCEHQQAoApCAgYAAIQgCQAJAA0AgByAFRg0BIAggBWohCSAFQTBqIQUgCSgCACAARw0ADAILCwJAIAZBACgCjICBgABHDQAQkYCAgABBACgCkICBgAAhCAsgCCAGQTBsaiIFQQA2AiwgBUIBNwIkIAVCADcCHCAFQgQ3AhQgBUIANwIMIAVCgICAgBA3AgQgBSAANgIAQQAgBkEBaiIGNgKUgIGAAEEAKAKQgIGAACEICyAGQTBsIQUgCEFQaiEJAkACQANAIAVFDQEgBUFQaiEFIAlBMGoiCSgCACAARw0ACyAJKAIEQYCAgIB4Rg0AQQAhBSAEQQA2AgwgBEEANgIAIAFBACACIARBDGogBBCAgICAABpBASEAIAQgCUEEaiIHIAQoAgwiCUEBIAkbIgggBCgCAEEAIAkbIgkgAxGAgICAAICAgIAAAkACQCAEKAIAIgZBgICAgHhHDQAgBxCGgICAACAHQYCAgIB4NgIAQQIQgYCAgAAaQQAhBwwBCyAEKAIIIQcgBCgCBCEAIAYhBQsCQAJAIAlFDQBBICAJQRAgCUEQSxtBf2pnIglrIQYgCUUNASAGQQJ0IgkoApiAgYAAIQYgCSAINgKYgIGAACAIIAY2AgALIAFBACACIAAgBxCCgICAABogBUUNAkEgIAVBECAFQRBLG0F/amdrQQJ0IgUoApiAgYAAIQkgBSAANgKYgIGAACAAIAk2AgAMAgsgBhCHgICAAAALIAFBACACQQFBABCCgICAABoLQQBBACgCiICBgABBAWo2AoiAgYAACyAEQRBqJICAgIAAC2EBAn8jgICAgABBEGsiACSAgICAACAAQQhqQYyAgYAAQQAoAoyAgYAAQQFBBEEwEJSAgIAAAkAgACgCCCIBQYGAgIB4Rg0AIAEgACgCDBCVgICAAAALIABBEGokgICAgAALWQEBfyOAgICAAEEQayIBJICAgIAAIAFBCGogACAAKAIAQQFBBEEEEJSAgIAAAkAgASgCCCIAQYGAgIB4Rg0AIAAgASgCDBCVgICAAAALIAFBEGokgICAgAALVgEBfyOAgICAAEEQayIDJICAgIAAIANBCGogACABIAJBAUEBEJSAgIAAAkAgAygCCCICQYGAgIB4Rg0AIAIgAygCDBCVgICAAAALIANBEGokgICAgAALwwEBAX8jgICAgABBEGsiBiSAgICAAAJAAkACQCADIAJqIgIgA08NAEEAIQMMAQsgBkEEaiABKAIAIgMgASgCBCACIANBAXQiAyACIANLGyIDQQhBBCAFQQFGGyICIAMgAksbIgMgBCAFEJaAgIAAAkAgBigCBEEBRw0AIAYoAgwhAiAGKAIIIQMMAgsgBigCCCECIAEgAzYCACABIAI2AgRBgYCAgHghAwsLIAAgAjYCBCAAIAM2AgAgBkEQaiSAgICAAAsYAAJAIABFDQAQnICAgAAACxCbgICAAAALpgECAn8BfkEBIQZBBCEHAkACQCAFrSADrX4iCEIgiKcNACAIpyIDQYCAgIB4IARrSw0AAkACQAJAAkAgAUUNACACIAEgBWwgBCADEIOAgIAAIQcMAQsCQCADDQAgBCEHDAILIAQgAxCEgICAACEHCyAHDQAgACAENgIEDAELIAAgBzYCBEEAIQYLQQghBwwBC0EAIQMLIAAgB2ogAzYCACAAIAY2AgALAgALggIBBX9BACEBAkBBACgCiICBgAANAEEAQX82AoiAgYAAAkBBACgClICBgAAiAkUNAEEAIQNBACgCkICBgAAiBCEBAkADQCABKAIAIABGDQEgAUEwaiEBIAIgA0EBaiIDRw0AC0EAIQEMAQsgAUEEahCGgICAAAJAIANBAWogAk8NACABQTRqIQEgA0F/cyACaiECA0ACQAJAIAFBfGoiBSgCACAARw0AIAEQhoCAgAAMAQsgBCADQTBsaiAFQTD8CgAAIANBAWohAwsgAUEwaiEBIAJBf2oiAg0ACwtBACADNgKUgIGAAEEAKAKIgIGAAEEBaiEBC0EAIAE2AoiAgYAACwsWACAAQQIgAUGBgICAABCQgICAAEEACzkAAkACQCAAQX9MDQACQCAADQBBAQ8LQQEgABCEgICAACIARQ0BIAAPCxCbgICAAAALEJyAgIAAAAsJABCcgICAAAALAwAACxYAIABBAyABQYKAgIAAEJCAgIAAQQALgwEBAX9BACEEAkACQCADQQBODQBBASEBQQQhAgwBCwJAAkAgAUUNACACIAFBASADEIOAgIAAIQQMAQtBASADEISAgIAAIQQLAkACQCAEDQBBASEBIABBATYCBAwBCyAAIAQ2AgRBACEBC0EIIQIgAyEECyAAIAJqIAQ2AgAgACABNgIACwskAgBBgIABCwUrLTokKgBBiIABCxAAAAAAAAAAAAQAAAAAAAAA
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
  url: oci://registry.example.com/weir:0.3.0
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

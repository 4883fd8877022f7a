PREFIX ?= /usr/local
POLICY ?= envoy/policy.yaml
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
WASM := wasm32-wasip1
RELEASED := 380e510
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RELEASE := weir-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)

# Runs a command with ENVOY and REDIS_SERVER set, installing whichever the user has not given.
WITH_SERVERS = ENVOY=$${ENVOY:-$$(tests/setup.sh envoy)} && \
	REDIS_SERVER=$${REDIS_SERVER:-$$(tests/setup.sh redis)} && export ENVOY REDIS_SERVER &&
# The same with Kubernetes and Helm, for a command that must then be isolated.
WITH_KUBERNETES = for tool in skopeo docker-registry; do tests/setup.sh system $$tool $$tool || exit; done && \
	tests/setup.sh system iproute2 ip && $(WITH_SERVERS) ETCD=$$(tests/setup.sh conda etcd etcd) && \
	KUBE_APISERVER=$$(tests/setup.sh conda kubernetes-server=1.34.3 kube-apiserver) && \
	KUBECTL=$$(tests/setup.sh conda kubernetes-client kubectl) && HELM=$$(tests/setup.sh conda kubernetes-helm helm) && \
	export ETCD KUBE_APISERVER KUBECTL HELM &&
WITH_DEMO = tests/setup.sh system curl curl >/dev/null && $(WITH_SERVERS) WEIR=$(TARGET_DIR)/debug/weir

# Each Envoy takes seconds to compile the module, and these end-to-end tests start many.
SLOW := bursts::eighteen bursts::five commands:: deployments:: examples::every_example_policy_does_its_job fleet:: grpc:: \
	istio::a_replaced jobs:: live:: llm::a_ neighbours:: outages::thousands overload::shares overload::three patterns::the_ \
	readme::the_demo readme::the_guide recipes:: serve::a_customer serve::bans serve::items shares:: sharing::thousands \
	starts::a_ tolerance:: top:: topologies:: updates::a_module updates::policy_
# The end-to-end tests mostly wait, so twice as many run as there are cores.
THREADS = --test-threads $$((2 * $$(getconf _NPROCESSORS_ONLN)))
TEST_CORE_AT_LENGTH = cargo test --locked --profile fuzz --package weir-core --test core --

.PHONY: build module test-module wasm-target demo run test test-slow lint bench bench-instructions bench-controller fuzz soak test-chaos test-matrix test-release test-istio \
	test-envoy-gateway test-aws-iam test-peers test-clients examples image dist install

# The build script builds the module in the same way, but begins so late that the other cores would wait for it.
START_MODULE = env -u RUSTFLAGS -u CARGO_ENCODED_RUSTFLAGS cargo build --locked --quiet --package weir-filter \
	--profile=module --target $(WASM) --target-dir target/wasm &

build: wasm-target
	@echo "== Building the weir command, and the Wasm module that it carries. The first time takes minutes."
	@$(START_MODULE) cargo build --locked --release --bin weir && wait
	mkdir -p dist
	install -m 755 $(TARGET_DIR)/release/weir dist/weir
	dist/weir module dist/weir.wasm

# The module is as in a release. The command that carries it is not optimised and has no servers, and so is built sooner.
module: wasm-target
	@echo "== Building Weir's Wasm module. The first time takes minutes."
	@$(START_MODULE) cargo build --locked --no-default-features --bin weir && wait
	mkdir -p dist
	$(TARGET_DIR)/debug/weir module dist/weir.wasm

# The same, from the build that the tests share, so that they do not compile the command twice.
test-module: wasm-target
	mkdir -p dist
	@$(START_MODULE) cargo build --locked --bin weir --tests && wait
	$(TARGET_DIR)/debug/weir module dist/weir.wasm

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || rustup target add $(WASM) || \
		{ echo "install Rust's $(WASM) target: rustup target add $(WASM)" >&2; exit 1; }

demo: module
	@$(WITH_DEMO) envoy/demo.sh

run: module
	@$(WITH_DEMO) envoy/demo.sh "$(POLICY)"

test: test-module
	tests/setup.sh system curl curl
	$(WITH_SERVERS) cargo test --locked --no-fail-fast -- $(THREADS) $(addprefix --skip ,$(SLOW))
	@test -n "$(ISTIO_CRDS)" || \
		echo "Left out: checking the manifests against Istio's schemas. Set ISTIO_CRDS to its CRD file."

test-slow: test-module
	$(WITH_SERVERS) cargo test --locked --test e2e -- $(THREADS) $(SLOW)
	$(WITH_SERVERS) SIMULATION_SEEDS=$${SIMULATION_SEEDS:-1000} $(TEST_CORE_AT_LENGTH) simulation::

lint: wasm-target
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --test '*' -- -D warnings
	cargo clippy --locked --target $(WASM) --package weir-filter --package weir-bridge --lib --examples -- -D warnings

# BASELINE is a commit, or the path of a weir command.
BASELINE_WEIR = $(if $(BASELINE),$(or $(wildcard $(BASELINE)),dist/releases/$(BASELINE)/weir))

bench: build $(BASELINE_WEIR)
	cargo build --locked --package weir-filter --example noop --profile module --target $(WASM) --target-dir $(TARGET_DIR)/wasm
	$(WITH_SERVERS) NOOP_WASM=$(abspath $(TARGET_DIR))/wasm/$(WASM)/module/examples/noop.wasm \
		BASELINE=$(abspath $(BASELINE_WEIR)) cargo bench --locked --bench proxy

bench-instructions: build $(BASELINE_WEIR)
	tests/setup.sh system valgrind valgrind
	$(WITH_SERVERS) BASELINE=$(abspath $(BASELINE_WEIR)) cargo test --locked --bench instructions

bench-controller: image
	@test -d "$(ISTIO)/manifests" || { echo "set ISTIO to Istio's source, for its definitions" >&2; exit 1; }
	cargo test --locked --bench controller --no-run
	$(WITH_KUBERNETES) ISTIO=$(abspath $(ISTIO)) tests/isolate.sh cargo test --locked --offline --bench controller

fuzz:
	PROPERTY_SEED=$${PROPERTY_SEED:-$$(date +%s)} PROPERTY_CASES=$${PROPERTY_CASES:-200000} \
		$(TEST_CORE_AT_LENGTH) addresses:: wire:: usage:: models:: bodies:: patterns::

soak: test-module
	$(WITH_SERVERS) cargo test --locked --test soak -- --nocapture

test-chaos: test-module
	$(WITH_SERVERS) cargo test --locked --test chaos -- --nocapture

test-matrix: test-module
	tests/matrix.sh $(THREADS)

# An earlier release's command and module, by its commit.
dist/releases/%/weir:
	mkdir -p $(TARGET_DIR)/releases/$* $(@D)
	git archive $* | tar -x -C $(TARGET_DIR)/releases/$*
	$(MAKE) -C $(TARGET_DIR)/releases/$* build CARGO_TARGET_DIR=target
	cp $(TARGET_DIR)/releases/$*/dist/weir.wasm $(TARGET_DIR)/releases/$*/dist/weir $(@D)

test-release: dist image dist/releases/$(RELEASED)/weir
	for tool in skopeo docker-registry prometheus; do tests/setup.sh system $$tool $$tool || exit; done
	$(WITH_SERVERS) RELEASED=$(abspath dist/releases/$(RELEASED)) cargo test --locked --test release -- $(ONLY)

test-istio: test-module image
	@test -x "$(ISTIO)/bin/pilot-agent" || \
		{ echo "set ISTIO to Istio's source, with pilot-discovery and pilot-agent in its bin/" >&2; exit 1; }
	cargo test --locked --test istio --no-run
	$(WITH_KUBERNETES) ISTIO=$(abspath $(ISTIO)) \
		tests/isolate.sh cargo test --locked --offline --test istio -- --test-threads 1 $(ONLY)

test-envoy-gateway: test-module image
	@test -x "$(ENVOY_GATEWAY)" -a -x "$(EGCTL)" -a -x "$(RATELIMIT)" -a -d "$(ENVOY_GATEWAY_SOURCE)/charts" || \
		{ echo "set ENVOY_GATEWAY, EGCTL and RATELIMIT to those programs, and ENVOY_GATEWAY_SOURCE to the first's source" >&2; exit 1; }
	cargo test --locked --test envoy_gateway --no-run
	$(WITH_KUBERNETES) ENVOY_GATEWAY=$(abspath $(ENVOY_GATEWAY)) EGCTL=$(abspath $(EGCTL)) RATELIMIT=$(abspath $(RATELIMIT)) \
		ENVOY_GATEWAY_SOURCE=$(abspath $(ENVOY_GATEWAY_SOURCE)) \
		tests/isolate.sh cargo test --locked --offline --test envoy_gateway -- --test-threads 1 --nocapture $(ONLY)

test-aws-iam: test-module
	tests/setup.sh system iproute2 ip
	cargo test --locked --test aws_iam --no-run
	$(WITH_SERVERS) tests/isolate.sh cargo test --locked --offline --test aws_iam -- $(ONLY)

test-peers: test-module
	@test -x "$(RATELIMIT)" || { echo "set RATELIMIT to the program of envoyproxy/ratelimit" >&2; exit 1; }
	$$(tests/setup.sh system maven mvn) --quiet --batch-mode --file tests/peers/gateway/pom.xml \
		-Doutput=$(abspath $(TARGET_DIR))/gateway -Dmaven.test.skip package
	$(WITH_SERVERS) RATELIMIT=$(abspath $(RATELIMIT)) GATEWAY_JAR=$(abspath $(TARGET_DIR))/gateway/gateway.jar \
		cargo test --locked --test peers -- --nocapture $(ONLY)

test-clients: test-module
	for packages in llm-clients mcp-1 price-list billing; do tests/setup.sh $$packages || exit; done
	$(WITH_SERVERS) cargo test --locked --test clients

# Rewrites the generated files in envoy/ and docs/, which the tests otherwise compare.
examples:
	UPDATE_EXAMPLES=1 cargo test --locked --test cli examples::

# The image holds nothing but the command, root certificates and the module, so the command is linked statically.
image: wasm-target
	@$(START_MODULE) cargo rustc --locked --release --bin weir -- -C target-feature=+crt-static && wait
	rm -rf dist/image
	$(TARGET_DIR)/release/weir image --with-command dist/image

dist: build
	rm -rf dist/$(RELEASE)
	mkdir dist/$(RELEASE)
	cp -R dist/weir README.md docs envoy dist/$(RELEASE)
	cd dist/$(RELEASE) && ln -s "$$(./weir module --into .)" weir.wasm && sha256sum weir *.wasm > SHA256SUMS
	cd dist && tar -czf $(RELEASE).tar.gz $(RELEASE) && sha256sum $(RELEASE).tar.gz > $(RELEASE).tar.gz.sha256
	rm -r dist/$(RELEASE)

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 dist/weir "$(DESTDIR)$(PREFIX)/bin/weir"
	umask 022 && dist/weir module --into "$(DESTDIR)$(PREFIX)/lib/weir"

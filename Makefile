GO      ?= go
PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
# For example: make test PACKAGES=./e2e TESTFLAGS='-run Demo -v'
PACKAGES  ?= ./...
TESTFLAGS ?=
# RACE=1 runs the tests under the race detector, which needs a C compiler.
RACE ?=

export CGO_ENABLED := 0

# Only what loads programs or makes namespaces runs as root; the compiler never does.
SUDO ?= $(if $(filter 0,$(shell id -u)),,$(shell command -v sudo))

# The commands of a GOOS.
commands  = juneau-top $(if $(filter linux,$(1)),juneau-node juneau-cni)
STAMP    := -X github.com/juneau-top/juneau-top/internal/install/version
LDFLAGS  := $(STAMP).stamp=$(VERSION) $(STAMP).commit=$(shell git rev-parse HEAD 2>/dev/null)
CACHE    := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/juneau-top

# The linter is kept outside the clone. Without micromamba it is built, which takes minutes.
LINT_VERSION  := 2.12.2
LINT_DIR      := $(CACHE)/golangci-lint-$(LINT_VERSION)
GOLANGCI_LINT ?= $(LINT_DIR)/bin/golangci-lint

# The default is the name in deploy/image.
IMAGE ?= registry.example/juneau:devel
ARCH  ?= $(shell $(GO) env GOARCH)

# What make dist builds for.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
DISTFLAGS ?= -trimpath
# The date of the files in an archive.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)

# etcd, Kubernetes and CoreDNS, for the test cluster.
KUBE_DIR := $(CACHE)/kube
KUBE_BIN ?= $(KUBE_DIR)/bin

# A current ClickHouse in a library, which the tests run beside Debian's old server.
CHDB_VERSION := 3.4.0
JUNEAU_CHDB  ?= $(CACHE)/chdb-$(CHDB_VERSION)

# The release that this tree must stay compatible with, as a commit or a tag.
RELEASE     ?= 9995b14
RELEASE_DIR := $(CACHE)/release-$(RELEASE)
# Its programs, if git has it: a source archive or a shallow clone does not.
RELEASE_BIN := $(if $(shell git rev-parse -q --verify '$(RELEASE)^{commit}' 2>/dev/null),$(RELEASE_DIR)/bin)
# Lists where the compiler keeps the types of the public packages, for e2e/compat.
LIST_EXPORTS = $(GO) list -export -f '{{.ImportPath}} {{.Export}}' ./api/... ./bpf/... ./mapview/... ./node/... ./trace/... ./tui/...

.PHONY: build install dist image demo demo-recording test test-archive test-exports freeze test-kernel soak fuzz e2e bench cluster kube chdb lint linter generate verifier-check clean

build:
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

# It builds as you, and uses sudo only if the folder is not yours to write.
install: BIN = bin
install: DEST = $(DESTDIR)$(PREFIX)/bin
install: AS = $(shell mkdir -p '$(DEST)' 2>/dev/null && test -w '$(DEST)' || echo '$(SUDO)')
install: build
	$(AS) mkdir -p '$(DEST)'
	$(AS) install -m 755 $(foreach c,$(call commands,$(shell uname -s | tr A-Z a-z)),'$(BIN)/$(c)') '$(DEST)'
	$(AS) ln -sf juneau-top '$(DEST)/kubectl-juneau'
	$(AS) ln -sf juneau-top '$(DEST)/kubectl_complete-juneau'

# For example: make dist PLATFORMS='linux/amd64 darwin/arm64' VERSION=v1.0.0
dist: $(addprefix dist/programs/,$(PLATFORMS))
	rm -rf dist/release && mkdir dist/release
	$(GO) run ./tools/dist -version '$(VERSION)' -date $(SOURCE_DATE_EPOCH) -o dist/release $^

dist/programs/%: FORCE
	GOOS=$(*D) GOARCH=$(*F) $(GO) build $(DISTFLAGS) -ldflags '-s $(LDFLAGS)' -o $@/ $(addprefix ./cmd/,$(call commands,$(*D)))

FORCE:

# For example: make image IMAGE=registry.example/team/juneau:v1 ARCH=arm64
image:
	GOOS=linux GOARCH=$(ARCH) $(GO) build -ldflags '-s $(LDFLAGS)' -o dist/$(ARCH)/ ./cmd/juneau-node ./cmd/juneau-cni
	$(GO) run ./tools/image -name '$(IMAGE)' -arch $(ARCH) -version '$(VERSION)' -o dist/juneau.tar \
		dist/$(ARCH)/juneau-node dist/$(ARCH)/juneau-cni

# sudo forgets the environment, and NO_COLOR with it.
demo: build
	$(if $(SUDO),$(SUDO) env NO_COLOR='$(NO_COLOR)' )bin/juneau-top demo

# What "juneau-top demo" plays where no lab can run.
demo-recording: build
	$(SUDO) sh internal/lab/demo/record.sh bin/juneau-top >internal/lab/demo/demo.jrec.new
	mv internal/lab/demo/demo.jrec.new internal/lab/demo/demo.jrec

# For example: make screenshots SCREENSHOTFLAGS='-look light -out /tmp'
screenshots: build
	@command -v tmux >/dev/null || { echo "tmux is missing: apt-get install tmux fonts-dejavu-core" >&2; exit 1; }
	$(GO) run -exec '$(SUDO) env' ./tools/screenshot $(SCREENSHOTFLAGS)

# sudo asks for its password once, before the packages run in parallel.
test: build $(if $(filter ./... ./e2e,$(PACKAGES)),test-archive $(RELEASE_BIN)) test-exports
	$(if $(SUDO),@$(SUDO) true)
	$(if $(RACE),CGO_ENABLED=1) $(GO) test $(if $(RACE),-race -vet=off) -count=1 -timeout 20m -exec "$(SUDO) env 'CI=$(CI)' 'JUNEAU_BIN=$(CURDIR)/bin' 'JUNEAU_ARCHIVE=$(CURDIR)/dist/test' \
		'KUBE_BIN=$(abspath $(KUBE_BIN))' 'JUNEAU_CHDB=$(JUNEAU_CHDB)' 'JUNEAU_RELEASE_BIN=$(RELEASE_BIN)' 'JUNEAU_EXPORTS=$(CURDIR)/dist/exports.txt' 'JUNEAU_NETPOL_CASES=$(abspath $(JUNEAU_NETPOL_CASES))'" $(PACKAGES) $(TESTFLAGS)

test-archive: build
	@mkdir -p dist/test
	$(GO) run ./tools/dist -version test -o dist/test bin

test-exports: build
	@mkdir -p dist
	$(LIST_EXPORTS) >dist/exports.txt

# It is built with the flags of make build, so the two share their compiled dependencies.
$(RELEASE_DIR)/bin:
	rm -rf '$(@D)' && mkdir -p '$(@D)/src'
	git archive '$(RELEASE)' | tar -x -C '$(@D)/src'
	GOFLAGS=-buildvcs=false $(MAKE) -C '$(@D)/src' build VERSION='$(RELEASE)'
	mv '$(@D)/src/bin' '$@'

# Rewrites e2e/compat/testdata from what RELEASE does, by running that package in its source.
freeze: $(RELEASE_DIR)/bin
	rm -rf '$(RELEASE_DIR)/src/e2e/compat' && cp -R e2e/compat '$(RELEASE_DIR)/src/e2e/'
	cd '$(RELEASE_DIR)/src' && $(LIST_EXPORTS) >../exports.txt && $(GO) test -count=1 \
		-exec "$(SUDO) env 'JUNEAU_BIN=$<' 'JUNEAU_EXPORTS=$(RELEASE_DIR)/exports.txt'" ./e2e/compat -freeze $(TESTFLAGS)
	cp -R '$(RELEASE_DIR)/src/e2e/compat/testdata' e2e/compat/

# The tests on Debian's Linux 6.1, under QEMU. SUITE=all runs every data-plane test, and a lab.
SUITE ?= quick
test-kernel: $(CACHE)/linux-6.1/vmlinuz
	rm -rf dist/vm
	GOOS=linux GOARCH=amd64 $(GO) test -c -vet=off -ldflags -s -o dist/vm/ ./bpf ./node ./node/internal/attach
ifeq ($(SUITE),all)
	GOOS=linux GOARCH=amd64 $(GO) test -c -vet=off -ldflags -s -o dist/vm/ ./e2e
	GOOS=linux GOARCH=amd64 $(GO) build -ldflags -s -o dist/vm/ ./cmd/juneau-node ./cmd/juneau-top
endif
	sh internal/testenv/kerneltest/vm/run.sh '$(<D)' dist/vm '$(SUITE)'

$(CACHE)/linux-6.1/vmlinuz:
	sh internal/testenv/kerneltest/vm/fetch.sh '$(@D)'

# make test runs a short one. For example: make soak SEED=8 DURATION=1h
SEED     ?= $(shell date +%s)
DURATION ?= 3m
soak:
	$(MAKE) test PACKAGES=./e2e TESTFLAGS='-v -timeout 0 -run ^TestSoak -soak.seed $(SEED) -soak.duration $(DURATION) -soak.flood 10000'

# make test runs only the seeds. For example: make fuzz PACKAGES=./internal/filter FUZZTIME=10m
FUZZTIME ?= 30s
fuzz:
	@set -e; for dir in $$($(GO) list -f '{{.Dir}}' $(PACKAGES)); do \
		for target in $$(cat "$$dir"/*_test.go 2>/dev/null | sed -n 's/^func \(Fuzz[A-Za-z0-9]*\).*/\1/p'); do \
			echo "$$target"; \
			$(GO) test "$$dir" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 5x $(TESTFLAGS); \
		done; \
	done

# With JUNEAU_CLUSTER, which make cluster prints, the tests run on that cluster.
# PROXYFLAGS go to kube-proxy. For example: make e2e PROXYFLAGS=--proxy-mode=iptables
e2e: build image
	$(GO) test -count=1 -exec "$(SUDO) env 'CI=$(CI)' 'JUNEAU_BIN=$(CURDIR)/bin' 'JUNEAU_IMAGE=$(CURDIR)/dist/juneau.tar' \
		'KUBE_BIN=$(abspath $(KUBE_BIN))' 'JUNEAU_CLUSTER=$(JUNEAU_CLUSTER)' 'JUNEAU_PROXY_FLAGS=$(PROXYFLAGS)' \
		'JUNEAU_POLICY_API=$$($(GO) list -m -f '{{.Dir}}' sigs.k8s.io/network-policy-api)'" ./e2e/cluster $(TESTFLAGS)

# It measures one row at a time, and wants the machine to itself.
# For example: make bench PACKAGES=./node BENCH=Established
bench: build
	@mkdir -p dist
	$(GO) test -p 1 -run '^$$' -bench '^BenchmarkTarget$(BENCH)' -benchtime 1x -timeout 30m \
		-exec "$(SUDO) env 'CI=$(CI)' 'JUNEAU_BIN=$(CURDIR)/bin' 'KUBE_BIN=$(abspath $(KUBE_BIN))' 'JUNEAU_CHDB=$(JUNEAU_CHDB)'" $(PACKAGES) >dist/bench.txt || { cat dist/bench.txt; exit 1; }
	@sed -n 's/^= //p; /^--- SKIP/,+1p' dist/bench.txt

cluster: image
	$(GO) build -o dist/cluster ./e2e/internal/testcluster/up
	$(SUDO) env 'KUBE_BIN=$(abspath $(KUBE_BIN))' 'JUNEAU_PROXY_FLAGS=$(PROXYFLAGS)' dist/cluster dist/juneau.tar

kube: $(KUBE_DIR)/bin/kubelet $(KUBE_DIR)/bin/coredns

$(KUBE_DIR)/bin/kubelet:
	@command -v micromamba >/dev/null || { echo "micromamba is missing: install it, or set KUBE_BIN to a folder with etcd, Kubernetes and CoreDNS" >&2; exit 1; }
	micromamba create -qy -p '$(KUBE_DIR)' --override-channels -c conda-forge etcd \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34

# A rule of its own, so that a folder without it gains it.
$(KUBE_DIR)/bin/coredns: | $(KUBE_DIR)/bin/kubelet
	micromamba install -qy -p '$(KUBE_DIR)' --override-channels -c conda-forge --freeze-installed coredns

chdb: $(JUNEAU_CHDB)/node_modules/chdb

$(JUNEAU_CHDB)/node_modules/chdb:
	npm install --prefix '$(JUNEAU_CHDB)' --ignore-scripts --no-audit --no-fund chdb@$(CHDB_VERSION)

verifier-check: build
	$(SUDO) bin/juneau-node verifier-check

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run --allow-serial-runners

linter: $(GOLANGCI_LINT)

$(LINT_DIR)/bin/golangci-lint:
ifneq ($(shell command -v micromamba),)
	micromamba create -qy -p '$(LINT_DIR)' --override-channels -c conda-forge golangci-lint=$(LINT_VERSION)
else
	GOBIN='$(LINT_DIR)/bin' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)
endif

generate: .tools/installed
	@for tool in clang-16 llvm-strip-16 protoc; do \
		command -v $$tool >/dev/null || { \
			echo "$$tool is missing: apt-get install clang-16 llvm-16 libbpf-dev protobuf-compiler" >&2; exit 1; }; \
	done
	PATH="$(CURDIR)/.tools:$$PATH" $(GO) generate ./...

.tools/installed: tools/generate/go.mod tools/generate/go.sum
	GOBIN='$(CURDIR)/.tools' $(GO) -C tools/generate install tool
	@touch $@

clean:
	rm -rf bin dist .tools

GO      ?= go
PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
# For example: make test PACKAGES=./e2e TESTFLAGS='-run Demo -v'
PACKAGES  ?= ./...
TESTFLAGS ?=

export CGO_ENABLED := 0

# Only what loads programs or makes namespaces runs as root; the compiler never does.
SUDO ?= $(if $(filter 0,$(shell id -u)),,$(shell command -v sudo))

COMMANDS := $(notdir $(wildcard cmd/*))
LDFLAGS  := -X github.com/juneau-top/juneau-top/internal/version.stamp=$(VERSION)
CACHE    := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/juneau-top

# The linter takes minutes to build, so it is kept outside the clone.
LINT_VERSION  := v2.15.0
LINT_DIR      := $(CACHE)/golangci-lint-$(LINT_VERSION)
GOLANGCI_LINT ?= $(LINT_DIR)/golangci-lint

# The default is the name in deploy/image.
IMAGE ?= registry.example/juneau:devel
ARCH  ?= $(shell $(GO) env GOARCH)

# etcd and Kubernetes, for the test cluster.
KUBE_DIR := $(CACHE)/kube
KUBE_BIN ?= $(KUBE_DIR)/bin

.PHONY: build install image demo demo-recording test e2e bench cluster kube lint generate verifier-check clean

build:
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 $(addprefix bin/,$(COMMANDS)) '$(DESTDIR)$(PREFIX)/bin'
	ln -sf juneau-top '$(DESTDIR)$(PREFIX)/bin/kubectl-juneau'
	ln -sf juneau-top '$(DESTDIR)$(PREFIX)/bin/kubectl_complete-juneau'

# For example: make image IMAGE=registry.example/team/juneau:v1 ARCH=arm64
image:
	GOOS=linux GOARCH=$(ARCH) $(GO) build -ldflags '-s $(LDFLAGS)' -o dist/$(ARCH)/ ./cmd/juneau-node ./cmd/juneau-cni
	$(GO) run ./internal/image/pack -name '$(IMAGE)' -arch $(ARCH) -version '$(VERSION)' -o dist/juneau.tar \
		dist/$(ARCH)/juneau-node dist/$(ARCH)/juneau-cni

# sudo forgets the environment, and NO_COLOR with it.
demo: build
	$(if $(SUDO),$(SUDO) env NO_COLOR='$(NO_COLOR)' )bin/juneau-top demo

# What "juneau-top demo" plays where no lab can run.
demo-recording: build
	$(SUDO) sh internal/demo/record.sh bin/juneau-top >internal/demo/demo.jrec.new
	mv internal/demo/demo.jrec.new internal/demo/demo.jrec

# For example: make screenshots SCREENSHOTFLAGS='-look light -out /tmp'
screenshots: build
	@command -v tmux >/dev/null || { echo "tmux is missing: apt-get install tmux fonts-dejavu-core" >&2; exit 1; }
	$(GO) run -exec '$(SUDO) env' ./internal/screenshot $(SCREENSHOTFLAGS)

# sudo asks for its password once, before the packages run in parallel.
test: build
	$(if $(SUDO),@$(SUDO) true)
	$(GO) test -count=1 -exec "$(SUDO) env 'CI=$(CI)' 'JUNEAU_BIN=$(CURDIR)/bin' 'JUNEAU_NETPOL_CASES=$(abspath $(JUNEAU_NETPOL_CASES))'" $(PACKAGES) $(TESTFLAGS)

# With JUNEAU_CLUSTER, which make cluster prints, the tests run on that cluster.
e2e: build image
	$(GO) test -count=1 -exec "$(SUDO) env 'CI=$(CI)' 'JUNEAU_BIN=$(CURDIR)/bin' 'JUNEAU_IMAGE=$(CURDIR)/dist/juneau.tar' \
		'KUBE_BIN=$(abspath $(KUBE_BIN))' 'JUNEAU_CLUSTER=$(JUNEAU_CLUSTER)'" ./e2e/cluster $(TESTFLAGS)

# It measures one row at a time, and wants the machine to itself.
# For example: make bench PACKAGES=./node BENCH=Established
bench: build
	@mkdir -p dist
	$(GO) test -p 1 -run '^$$' -bench '^BenchmarkTarget$(BENCH)' -benchtime 1x -timeout 30m \
		-exec "$(SUDO) env 'CI=$(CI)' 'JUNEAU_BIN=$(CURDIR)/bin'" $(PACKAGES) >dist/bench.txt || { cat dist/bench.txt; exit 1; }
	@sed -n 's/^= //p; /^--- SKIP/,+1p' dist/bench.txt

cluster: image
	$(GO) build -o dist/cluster ./internal/testcluster/up
	$(SUDO) env 'KUBE_BIN=$(abspath $(KUBE_BIN))' dist/cluster dist/juneau.tar

kube: $(KUBE_DIR)/bin/kubelet

$(KUBE_DIR)/bin/kubelet:
	@command -v micromamba >/dev/null || { echo "micromamba is missing: install it, or set KUBE_BIN to a folder with etcd and Kubernetes" >&2; exit 1; }
	micromamba create -qy -p '$(KUBE_DIR)' --override-channels -c conda-forge etcd \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34

verifier-check: build
	$(SUDO) bin/juneau-node verifier-check

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run --allow-serial-runners

$(LINT_DIR)/golangci-lint:
	GOBIN='$(LINT_DIR)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

generate: .tools/installed
	@for tool in clang-16 llvm-strip-16 protoc; do \
		command -v $$tool >/dev/null || { \
			echo "$$tool is missing: apt-get install clang-16 llvm-16 libbpf-dev protobuf-compiler" >&2; exit 1; }; \
	done
	PATH="$(CURDIR)/.tools:$$PATH" $(GO) generate ./...

.tools/installed: tools/go.mod tools/go.sum
	GOBIN='$(CURDIR)/.tools' $(GO) -C tools install tool
	@touch $@

clean:
	rm -rf bin dist .tools

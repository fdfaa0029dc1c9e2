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

# The linter takes minutes to build, so it is kept outside the clone.
LINT_VERSION  := v2.15.0
LINT_DIR      := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/juneau-top/golangci-lint-$(LINT_VERSION)
GOLANGCI_LINT ?= $(LINT_DIR)/golangci-lint

.PHONY: build install demo demo-recording test lint generate verifier-check clean

build:
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 $(addprefix bin/,$(COMMANDS)) '$(DESTDIR)$(PREFIX)/bin'
	ln -sf juneau-top '$(DESTDIR)$(PREFIX)/bin/kubectl-juneau'
	ln -sf juneau-top '$(DESTDIR)$(PREFIX)/bin/kubectl_complete-juneau'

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

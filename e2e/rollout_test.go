//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// guide runs the shell blocks of the rollout in docs/guides/audit.md in turn, as if in one shell.
type guide struct {
	lab    *testLab
	blocks []string
	dir    string
}

func openGuide(l *testLab) *guide {
	page, err := os.ReadFile("../docs/guides/audit.md")
	check(l.t, err)
	_, rollout, _ := strings.Cut(string(page), "## Turning policy on without an outage")
	g := &guide{lab: l, dir: l.t.TempDir()}
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(rollout, -1) {
		g.blocks = append(g.blocks, match[1])
	}
	return g
}

// next runs the next block, which must mention about, and returns its stdout.
func (g *guide) next(about string) string {
	t := g.lab.t
	t.Helper()
	if len(g.blocks) == 0 || !strings.Contains(g.blocks[0], about) {
		t.Fatalf("the guide does not go on with %q: %q", about, g.blocks)
	}
	block := g.blocks[0]
	g.blocks = g.blocks[1:]
	const (
		before = `juneau-top() { "$BIN/juneau-top" --lab "$LAB" "$@"; }; [ ! -f "$TMPDIR/vars" ] || . "$TMPDIR/vars"` + "\n"
		after  = `declare -p policy > "$TMPDIR/vars"`
	)
	cmd := exec.CommandContext(t.Context(), "bash", "-euc", before+block+after)
	cmd.Dir, cmd.Env = "..", append(os.Environ(), "BIN="+bin, "LAB="+g.lab.Name(), "TMPDIR="+g.dir)
	r := run(t, cmd)
	if r.status != 0 {
		t.Fatalf("exit status %d from\n%s\n%s%s", r.status, block, r.stdout, r.stderr)
	}
	return r.stdout
}

func TestRolloutGuide(t *testing.T) {
	t.Parallel()
	l := reserveLab(t)
	g := openGuide(l)
	g.next("lab up")
	l.serve("shop/api", 8080)
	l.serve("shop/db", 5432)
	l.serve("shop/db", 9187)
	observed := func() []net.Conn {
		conns := []net.Conn{l.reaches("shop/web", "10.96.0.10:80"), l.connect("shop/api", "shop/db", 5432), l.connect("node/worker-1", "shop/db", 9187)}
		for _, conn := range conns {
			echoes(t, conn)
		}
		return conns
	}
	open := observed()
	l.inOrder(g.next("verdict=audit"), "audit", "NetworkPolicy/shop/default-deny")

	suggested := g.next("suggest")
	t.Log(suggested)
	l.inOrder(suggested, "# Seen: 2", "# Events lost: 0.", "name: api-observed", "name: db-observed", "name: web-observed", "port: 8080", "0 errors")
	for _, unwanted := range []string{"ipBlock", "version", "9187"} {
		if strings.Contains(suggested, unwanted) {
			t.Errorf("the suggestion mentions %s", unwanted)
		}
	}

	// A recording and a flow log of the same traffic lead to the same objects.
	objects := func(args ...string) string {
		_, documents, _ := strings.Cut(succeed(t, append([]string{"suggest", "--namespace", "shop"}, args...)...), "---\n")
		return documents
	}
	recording, log := filepath.Join(g.dir, "shop.jrec"), filepath.Join(g.dir, "flows.jsonl")
	l.record(recording)()
	check(t, os.WriteFile(log, []byte(l.top("events", "-o", "json")), 0o600))
	node := filepath.Join(g.dir, "node.yaml")
	check(t, os.WriteFile(node, fmt.Appendf(nil, "{apiVersion: v1, kind: Node, metadata: {name: worker-1}, status: {addresses: [{type: InternalIP, address: %s}]}}",
		l.address("node/worker-1")), 0o600))
	live := objects("--lab", l.Name())
	for _, source := range [][]string{{"--recording", recording}, {"--flow-log", log, "--lab", l.Name()}, {"--flow-log", log, "-f", "../docs/examples/shop.yaml", "-f", node}} {
		if got := objects(source...); got != live {
			t.Errorf("suggest %v gives\n%s\nand the target\n%s", source, got, live)
		}
	}

	if flagged := g.next("--since"); strings.Contains(flagged, "netpol drop") {
		t.Errorf("an observed flow is still flagged:\n%s", flagged)
	}
	tolerated := l.connect("shop/web", "shop/db", 5432)
	echoes(t, tolerated)

	g.next("--expect drop")
	for _, conn := range open {
		echoes(t, conn)
	}
	observed()
	l.blocked("shop/web", "shop/db", 5432)
	l.blocked("shop/api", "shop/db", 9187)
	say(t, tolerated, "still there?")
	l.awaitDrop(703, "pod_egress", "shop/web", "shop/db")

	g.next("lab down")
	if len(g.blocks) > 0 {
		t.Errorf("the test does not run %q", g.blocks)
	}
}

func TestSuggestedGroupsAdmitWhatWasSeen(t *testing.T) {
	t.Parallel()
	pods := func(groups bool) string {
		manifests := overlay("overlay", "10.1.0.0/24")
		for _, p := range [][2]string{{"api", "worker-1"}, {"db", "worker-2"}} {
			annotations := []string{"subnet: overlay"}
			if groups {
				annotations = append(annotations, "security-groups: shop-"+p[0]+"-observed")
			}
			manifests += pod("shop/"+p[0], p[1], annotations...)
		}
		return manifests + pod("shop/batch", "worker-1", "subnet: overlay")
	}
	l := startLab(t, pods(false))
	l.serve("shop/db", 5432)
	l.serve("shop/api", 80)
	open := l.connect("shop/api", "shop/db", 5432)
	echoes(t, open)

	groups := l.top("suggest", "--pod", "shop/db", "--kind", "SecurityGroup")
	t.Log(groups)
	l.apply(pods(true) + groups)
	echoes(t, open)
	echoes(t, l.connect("shop/api", "shop/db", 5432))
	// The group that only names shop/api closes nothing.
	echoes(t, l.connect("shop/batch", "shop/api", 80))
	l.blocked("shop/batch", "shop/db", 5432)
}

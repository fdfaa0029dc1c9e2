//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// previewLine is a line of `preview -o json`.
type previewLine struct {
	Change, Policy string
	SrcPod         string `json:"src_pod"`
	DstPod         string `json:"dst_pod"`
	Sport, Dport   int
}

func (l *testLab) previewCuts(args ...string) []previewLine {
	l.t.Helper()
	lines := decode[previewLine](l.t, l.top(append([]string{"preview", "-o", "json"}, args...)...))
	return slices.DeleteFunc(lines, func(line previewLine) bool { return line.Change != "cut" })
}

func TestPreviewNamesTheOneConnectionThatApplyingCuts(t *testing.T) {
	t.Parallel()
	for vpc, annotations := range map[string][]string{"chained": nil, "overlay": {"subnet: overlay"}} {
		t.Run(vpc, func(t *testing.T) {
			t.Parallel()
			manifests := overlay("overlay", "10.1.0.0/24") + pod("shop/db", "worker-2", annotations...) +
				pod("shop/api", "worker-1", annotations...) + pod("shop/batch", "worker-1", annotations...)
			l := startLab(t, manifests)
			l.serve("shop/db", 5432)
			l.serve("shop/db", 9187)
			l.serve("shop/batch", 80)
			doomed, ended := l.connect("shop/batch", "shop/db", 5432), l.connect("shop/batch", "shop/db", 5432)
			spared := []net.Conn{
				l.connect("shop/api", "shop/db", 5432), l.connect("shop/batch", "shop/db", 9187),
				// Its replies arrive at the isolated Pod, from a peer that no rule admits.
				l.connect("shop/db", "shop/batch", 80),
			}
			for _, conn := range append(spared, doomed, ended) {
				echoes(t, conn)
			}
			check(t, ended.Close())
			eventually(t, "both ends to see the close", func() bool { return len(l.conntrack("state=closed")) == 4 })

			change := fmt.Sprintf(`---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: db}
spec:
  podSelector: {}
  ingress:
  - from: [{ipBlock: {cidr: %s/32}}]
  - ports: [{port: 80}, {port: 9187}]
`, l.address("shop/api"))
			file := filepath.Join(t.TempDir(), "policy.yaml")
			check(t, os.WriteFile(file, []byte(change), 0o600))
			sport := doomed.LocalAddr().(*net.TCPAddr).Port
			want := []previewLine{{"cut", "NetworkPolicy/shop/db", "shop/batch", "shop/db", sport, 5432}}
			if got := l.previewCuts("-f", file); !slices.Equal(got, want) {
				t.Fatalf("preview cuts %+v, want %+v", got, want)
			}
			text := l.top("preview", "-f", file)
			if !strings.Contains(text, "Cuts 1 of 4 live") || !strings.Contains(text, fmt.Sprintf("shop/batch:%d → shop/db:5432", sport)) {
				t.Errorf("the text does not name the connection:\n%s", text)
			}
			t.Log(text)
			echoes(t, doomed)

			l.apply(manifests + change)
			say(t, doomed, "still there?")
			l.awaitDrop(703, "pod_ingress", "shop/batch", "shop/db")
			for _, conn := range spared {
				echoes(t, conn)
			}
			revoked := l.conntrack("revoked=true direction=request")
			if len(revoked) != 1 || revoked[0].Sport != sport {
				t.Errorf("revoked %+v, want only the flow from port %d", revoked, sport)
			}

			if got := l.top("preview", "-f", file); !strings.Contains(got, "No object would change") {
				t.Errorf("previewing what is in force:\n%s", got)
			}
			if got := l.previewCuts("--delete", "Pod/shop/batch"); len(got) != 2 || slices.ContainsFunc(got, func(c previewLine) bool { return c.Sport == sport && c.Dport == 5432 }) {
				t.Errorf("deleting shop/batch cuts %+v, want its two connections that are not revoked", got)
			}
			l.top("explain", "shop/batch", "shop/db", "--port", "5432", "--expect", "drop")
			l.top("explain", "shop/api", "shop/db", "--port", "5432", "--expect", "allow")
			if got, want := l.top("matrix", "--port", "5432", "-o", "json"), `[[true,true,true],[false,true,false],[false,false,true]]`; !strings.Contains(got, want) {
				t.Errorf("matrix is %s, want %s", got, want)
			}
		})
	}
}

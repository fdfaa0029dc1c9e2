package maprows

import (
	"fmt"
	"strings"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Terms is the filter for a flow's conntrack entries, whichever way they run.
func Terms(f view.Flow) string {
	var terms []string
	for _, end := range []flow.End{f.From, f.To} {
		switch {
		case end.Addr.IsValid():
			terms = append(terms, "ip="+end.Addr.String())
		case end.Pod != "":
			terms = append(terms, "pod="+string(end.Pod))
		}
	}
	if f.Protocol >= 0 {
		terms = append(terms, "proto="+f.Protocol.String())
	}
	for _, end := range []flow.End{f.To, f.From} {
		if end.Port != 0 {
			terms = append(terms, fmt.Sprint("port=", end.Port))
		}
	}
	if f.Vpc != 0 {
		terms = append(terms, fmt.Sprint("scope=", f.Vpc))
	}
	return strings.Join(terms, " ")
}

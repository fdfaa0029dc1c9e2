package maprows

import (
	"fmt"
	"strings"

	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Terms is the filter for a flow's conntrack entries, whichever way they run.
func Terms(flow view.Flow) string {
	var terms []string
	for _, end := range []view.End{flow.From, flow.To} {
		switch {
		case end.Address.IsValid():
			terms = append(terms, "ip="+end.Address.String())
		case end.Pod != "":
			terms = append(terms, "pod="+end.Pod)
		}
	}
	if flow.Proto >= 0 {
		terms = append(terms, "proto="+flow.Proto.String())
	}
	for _, end := range []view.End{flow.To, flow.From} {
		if end.Port != 0 {
			terms = append(terms, fmt.Sprint("port=", end.Port))
		}
	}
	if flow.VpcID != 0 {
		terms = append(terms, fmt.Sprint("scope=", flow.VpcID))
	}
	return strings.Join(terms, " ")
}

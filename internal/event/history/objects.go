package history

import (
	"path"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// ObjectName returns the name under which history keeps a Pod, an External or a Namespace. It is the one that events use.
func ObjectName(o *nodev1.Object) string {
	if o.GetExternal() != nil {
		if x, ok := wire.Decode(o).(*policy.External); ok {
			return x.String()
		}
	}
	return path.Join(o.GetNamespace(), o.GetName())
}

// Mentions holds the [ObjectName] of each Pod and External that some records name, and of their Namespaces.
type Mentions map[string]bool

// AddEvent adds an event's ends.
func (m Mentions) AddEvent(e *nodev1.Event) {
	m.add(e.GetSrcPod(), e.GetSrcName())
	m.add(e.GetDstPod(), e.GetDstName())
}

// AddFlow adds a flow's ends and backends.
func (m Mentions) AddFlow(f *nodev1.Flow) {
	for _, end := range append([]*nodev1.FlowEnd{f.GetSrc(), f.GetDst()}, f.GetBackends()...) {
		m.add(end.GetPod(), end.GetName())
	}
}

func (m Mentions) add(pod, name string) {
	if pod != "" {
		m[pod], m[path.Dir(pod)] = true, true
	} else if ref, ok := policy.ExternalRef(name); ok {
		// A remote Pod carries its own Namespace.
		if m[name] = true; ref.Kind == policy.KindExternalWorkload {
			m[ref.Namespace] = true
		}
	}
}

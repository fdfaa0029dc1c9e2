package manifest

import (
	"fmt"
	"reflect"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// addRemotePods gives each Pod of a slice an entry. A Pod may be in two slices if both say the same of it.
func (w *written) addRemotePods(o origin, src *v1alpha1.RemotePodSlice, undecoded map[string]bool) {
	pods, report := convert.RemotePodSlice(src)
	w.report(o, report, undecoded)
	for i, pod := range pods {
		o.template = fmt.Sprintf("spec.pods[%d].", i)
		if first, defined := w.defined[pod.Ref()]; !defined {
			e := entry{o, src, pod}
			w.defined[pod.Ref()], w.entries = e, append(w.entries, &e)
		} else if !reflect.DeepEqual(first.object, pod) {
			w.fail(o.problem("name", "%s is also in %s, and differently", pod, first.origin))
		}
	}
}

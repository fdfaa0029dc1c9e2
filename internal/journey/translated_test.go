package journey

import (
	"strings"
	"testing"

	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

// A trace of two Pods sees neither end of the client's side of a Service.
func TestReplyThroughAnUntracedServiceIsNotCalledLost(t *testing.T) {
	watched := func(string) (string, bool) { return "a", true }
	for _, direct := range []bool{false, true} {
		p, j := jt.SYN(1), NewJoiner(8)
		j.Add("b", p.Ingress(2*µs, hit), now)
		j.Add("b", p.Reply().Egress(3*µs, hit, jt.Pass(trace.PassToKernel)), now)
		want := "shop/batch seems to have dialled a Service"
		if direct {
			j.Add("a", p.Egress(µs, hit, jt.Pass(trace.PassToKernel)), now)
			want = "never reached shop/batch"
		}
		j.Settle(now.Add(Patience))
		reply := j.Journeys()[1]
		if got := reply.Sentence(watched); !strings.Contains(got, want) || reply.Outcome().Unwatched(watched) == direct {
			t.Errorf("direct %t: got %q, want %q", direct, got, want)
		}
	}
}

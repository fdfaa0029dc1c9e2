package kubeaccess

import (
	"io"
	"testing"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/journey/pcap"
)

func TestCaptureThatCannotBeginSaysWhatIsMissing(t *testing.T) {
	for _, c := range []struct {
		capture client.Capture
		denied  string
		want    []string
	}{
		// The stand-in agent is as one from before captures.
		{client.Headers, "payload secret", []string{"the agent lacks the call Capture: upgrade it"}},
		{client.Payloads, "payload secret", []string{"oncall may not get secrets/juneau-payload-token", "--role juneau-payloads --user oncall"}},
		{client.Payloads, "", []string{"Secret juneau-system/juneau-payload-token, which is missing"}},
	} {
		s := newServer(t, 1)
		s.denied = c.denied
		s.run(0, &clienttest.Agent{})
		_, err := pcap.Follow(t.Context(), s.connect(), client.Selector{Capture: c.capture}, pcap.Options{Open: func() (io.WriteCloser, error) {
			t.Error("a file was opened")
			return nil, io.ErrClosedPipe
		}})
		wantError(t, err, c.want...)
	}
}

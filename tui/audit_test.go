package tui

import (
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
)

func openEdited(t *testing.T, edit func(*nodev1.StatusResponse)) *console {
	t.Helper()
	return openStill(t, tabs()[0], "", func(config *frame.Config) { config.Source = restated{config.Source, edit} })
}

func TestHeaderTellsBreakGlassFromAuditMode(t *testing.T) {
	t.Parallel()
	c := openEdited(t, func(s *nodev1.StatusResponse) {
		if s.Mode = nodev1.Mode_MODE_AUDIT; s.GetNode() == "worker-2" {
			s.BreakGlassSince = noon.Add(-time.Minute).UnixNano()
		}
	})
	c.sees("1 in audit mode", "BREAK GLASS…no policy enforced on worker-2 since 11:59:00")
	c.press("7")
	c.sees("primary-0…audit")
}

func TestHeaderAndPolicyTellObservingFromAuditMode(t *testing.T) {
	t.Parallel()
	c := openEdited(t, func(s *nodev1.StatusResponse) { s.Mode, s.Observing = nodev1.Mode_MODE_AUDIT, true })
	c.sees("2 observing")
	c.lacks("in audit mode")
	c.press("7")
	c.sees("primary-0…audit")
}

func TestTopKeepsAuditVerdictsApartFromDrops(t *testing.T) {
	t.Parallel()
	c := openEdited(t, func(s *nodev1.StatusResponse) {
		for _, e := range s.GetEndpoints() {
			if e.GetPod() == frontendPod {
				e.Audited, e.Audits = []string{"NetworkPolicy/shop/web"}, map[uint32]uint64{uint32(trace.NetpolDrop): 7}
				e.Reasons[uint32(trace.NetpolDrop)] = 7
			}
		}
	})
	c.sees("x2k4q ! audit", "audit: netpol")
	c.press("/", "audits>0", "enter", "enter")
	c.sees("Audited, not enforced: NetworkPolicy/shop/web.", "audit: netpol")
	c.lacks("netpol drop")
	c.press("d")
	c.sees("verdict=drop|audit pod=storefront-production/")
}

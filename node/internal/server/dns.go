//go:build linux

package server

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/trace"
)

// addFailedLookups counts each Pod's failed DNS lookups in a status that has its endpoints.
func (s *Server) addFailedLookups(reply *nodev1.StatusResponse) error {
	if s.DNS == nil {
		return nil
	}
	counts, err := s.DNS.Counts()
	for _, ep := range reply.GetEndpoints() {
		if n := counts.ByEndpoint[ep.GetId()]; n > 0 {
			ep.Reasons[uint32(trace.DNSFailed)] = n
		}
	}
	return err
}

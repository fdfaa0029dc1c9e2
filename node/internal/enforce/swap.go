//go:build linux

package enforce

import "errors"

// swapHooks replaces an earlier agent's programs, now that every map that the new
// ones read is written. The epoch follows: the old programs may share it, and
// would stamp their verdicts with it.
func (s *round) swapHooks() {
	if s.State().Synced {
		return
	}
	upgrade := s.cfg.Datapath.Upgrade
	// The first copy is the long one. The second adds what was opened meanwhile.
	for range 2 {
		s.check(upgrade.CopyFlows())
	}
	for _, swap := range s.swaps {
		swap()
	}
	s.check(upgrade.CopyFlows())
}

func (s *round) swapTunnel() {
	config := s.config.entries[0]
	openErr := s.openTunnel(&config)
	_, err := s.config.put(0, config)
	s.check(errors.Join(openErr, err))
}

// finishUpgrade lets go of the old maps, unless a Pod may still be on them.
func (s *round) finishUpgrade() {
	if s.cfg.Hooks.Swapped() {
		s.check(s.cfg.Datapath.Upgrade.Finish())
	}
}
